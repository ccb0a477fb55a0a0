"""`--check-data` for a DataLoader. The work is in `checked_loading.py`, which other jobs never import."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from looptrace.libraries.pytorch.probe.state import MODULE, loader_for
from looptrace.probes import data_check
from looptrace.probes.wrappers import is_a_wrapper
from looptrace.record import session
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder

probe = Probe("--check-data")
splits = Attachments()
"""For each Subset that `random_split` made, the seed of its generator."""


def _prepare() -> None:
    from looptrace.libraries.pytorch.probe.checked_torch import prepare

    prepare()


data_check.PREPARATIONS.append(_prepare)


@probe.on_import(MODULE)
def _watch_splits(_: ModuleType) -> Callable[[], None] | None:
    if not ((recorder := session.recorder()) and data_check.is_asked_for(recorder)):
        return None
    return probe.patch(sys.modules["torch.utils.data.dataset"].Subset, "__init__", _note_split)


def _note_split(recorder: Recorder, subset: Any, *_: object, **__: object) -> Hook:
    caller: Any = sys._getframe(2)  # past our wrapper
    caller = caller.f_back if caller.f_code.co_name == "<listcomp>" else caller
    if caller.f_code.co_name == "random_split" and (generator := caller.f_locals.get("generator")) is not None:
        splits.set(subset, generator.initial_seed())
    yield None


@probe.around(MODULE, "DataLoader.__iter__")
def check(recorder: Recorder, dataloader: Any) -> Hook:
    if is_a_wrapper(dataloader.dataset):
        return
    if data_check.is_asked_for(recorder) and data_check.is_due(
        recorder, (loader := loader_for(recorder, dataloader)).key
    ):
        from looptrace.libraries.pytorch.probe.checked_loading import check_dataloader

        check_dataloader(recorder, loader, dataloader, splits.get(dataloader.dataset))
    yield None
