"""`with looptrace.trace()`: entering late, again, nested, and leaving nothing behind."""

import multiprocessing.reduction
import os
import sys

import torch.utils.data
from telling import tell
from torch.utils.data import DataLoader, _utils, dataloader

import looptrace

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14


class Early(list): ...


class Running(list): ...


class Outer(list): ...


class Inner(list): ...


def patchable():
    modules = (dataloader, _utils.fetch, _utils.worker, _utils.pin_memory, multiprocessing.reduction)
    modules += (multiprocessing.process, torch.nn.modules.module, sys.modules["threading"])
    owners = [*modules, *(value for module in modules for value in vars(module).values() if isinstance(value, type))]
    found = {f"{owner}.{name}": value for owner in owners for name, value in vars(owner).items()}
    return {name: value for name, value in found.items() if callable(value) or isinstance(value, classmethod)}


early = DataLoader(Early(range(8)), 2, num_workers=1)
running = DataLoader(Running(range(8)), 2, num_workers=1, persistent_workers=True)
list(running)
before, environment, finders = patchable(), dict(os.environ), list(sys.meta_path)

with looptrace.trace("run") as first:
    list(early), list(running)
    tell(patched=any(patchable()[name] is not value for name, value in before.items()))
after = patchable()
tell(left_patched=[name for name in {*before, *after} if before.get(name) is not after.get(name)])
tell(is_as_before=environment == dict(os.environ) and finders == sys.meta_path)
tell(samples=[loader["samples"] for loader in first.summary["loaders"]], report=str(first.report))

list(early)  # between the blocks
try:
    with looptrace.trace() as again:
        list(early)
        list(DataLoader(Outer(range(4)), 2))
        with looptrace.trace("inner"):
            list(DataLoader(Inner(range(6)), 2))
        raise LookupError
except LookupError:
    tell(again=str(again.folder))
tell(heavy=[name for name in ("polars", "plotly", "rich") if name in sys.modules])
