"""loaders.py [--no-native]: traces each kind of loader into a run named after it, and prints what the loop saw."""

import itertools
import json
import multiprocessing
import sys
import threading

import torch
from torch.utils.data import DataLoader, IterableDataset, Subset

import looptrace
from looptrace import plugins
from looptrace.launch.folder import RunFolder
from looptrace.launch.probe_table import write_probe_table
from looptrace.probes.inside.transforms import timed_transform
from looptrace.record import session
from looptrace.record.imports import start_tracing

SIZE = 83


class Numbers:
    def __init__(self, load=int, size=SIZE):
        self.load, self.size = load, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.load(index)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(SIZE))


def two_epochs(dataset, batch_size=2, **settings):
    loader, got = DataLoader(dataset, batch_size, **{"collate_fn": repr, **settings}), []
    for iterator in map(iter, [loader] * 2):
        while True:
            try:
                got.append(repr(next(iterator)))
            except StopIteration:
                break
            except ZeroDivisionError:
                got.append("raised")
    return got


def in_a_thread():
    got = []
    (thread := threading.Thread(target=lambda: got.extend(two_epochs(Numbers())))).start()
    thread.join()
    return got


def transformed():
    transform = timed_transform(lambda _, value: value)
    return two_epochs(Numbers(lambda index: [transform(abs, index) for _ in range(200)][0]))  # noqa: RUF015


def nodes():
    torch.set_vital = lambda *_: None  # torchdata calls it, and torch no longer has it
    from torchdata import nodes

    loader = nodes.Loader(nodes.Batcher(nodes.Mapper(nodes.IterableWrapper(range(SIZE)), abs), 4))
    return [list(loader) for _ in range(2)]


def python_calls(workers):
    """Into looptrace, on the loop's thread, over batches 140 to 240."""
    iterator, calls = iter(DataLoader(Numbers(size=300), num_workers=workers, collate_fn=list)), []
    list(itertools.islice(iterator, 140))
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_filename))
    list(itertools.islice(iterator, 100))
    sys.setprofile(None)
    return sum(file.startswith(session.own_code) for file in calls)


CASES = {
    "plain": lambda: two_epochs(Numbers()),
    "unbatched": lambda: two_epochs(Numbers(), None),
    "text keys": lambda: two_epochs(Numbers(), sampler=list(map(str, range(SIZE)))),
    "subset": lambda: two_epochs(Subset(Numbers(), range(SIZE)[::-1])),
    "stream": lambda: two_epochs(Stream()),
    "raising": lambda: two_epochs(Numbers(lambda index: 1 // (index % 21))),
    "nested": lambda: two_epochs(Numbers(lambda index: two_epochs(Numbers(size=12)) if index == 50 else index)),
    "transformed": transformed,
    "thread": in_a_thread,
    "workers": lambda: two_epochs(Numbers(), num_workers=2),
    "persistent": lambda: two_epochs(Numbers(), num_workers=2, persistent_workers=True),
    "any order": lambda: two_epochs(Numbers(), num_workers=1, in_order=False),
    "tensors": lambda: two_epochs(Numbers(size=30), num_workers=1, collate_fn=None),
    "large": lambda: [len(each) for each in two_epochs(Numbers(lambda _: "x" * 40_000, 21), num_workers=1)],
    "raising worker": lambda: two_epochs(Numbers(lambda index: 1 // (index % 21)), num_workers=1),
    "nodes": nodes,
    "calls": lambda: [python_calls(0), python_calls(1)],
}

if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    seen = {}
    for name, case in CASES.items():
        folder = RunFolder(name, name, {"native": "--no-native" not in sys.argv})
        write_probe_table(folder.capture, folder.control, plugins.built_in())
        start_tracing(str(folder.capture))
        got, metrics = case(), looptrace.metrics()
        meters = session.recorder().shared["meters"].values()
        seen[name] = got, metrics["looptrace/batches"], [meter.loader.delivered for meter in meters]
        session.stop()
        folder.release()
    print(json.dumps(seen))
