"""Every kind of DataLoader. It prints all that it gets, so that traced and untraced runs can be compared."""

import gc
import multiprocessing
import random
import signal
import sys
import time
import traceback
import warnings
import weakref

import numpy as np
import torch
from telling import tell
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, get_worker_info


class Numbers:
    def __init__(self, size=10):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return index


def named(name, base=Numbers):
    return type(name, (base,), {})


class Random(Numbers):
    def __getitem__(self, index):
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(()).item()])


class Batched(Numbers):
    def __getitems__(self, indices):
        return list(indices)


class Stream(IterableDataset):
    """Worker 0 has seven items and worker 1 has three."""

    def __iter__(self):
        info = get_worker_info()
        return iter(range(100, 103) if info and info.id else range(7))


class SlowFirst(Numbers):
    released = multiprocessing.Event()

    def __getitem__(self, index):
        if index == 0:
            self.released.wait(60)
        return index


class Large(Numbers):
    def __getitem__(self, index):
        return torch.zeros(1000), bytes(50_000)


class Faulty(Numbers):
    def __getitem__(self, index):
        if index == 5:
            raise KeyError("no such record")
        return index


class Spy(Numbers):
    def __getitem__(self, index):
        return get_worker_info().dataset is self, sorted(vars(self))


class Counted(Numbers):
    drawn = 0

    def sampler(self):
        for index in range(len(self)):
            self.drawn += 1
            yield index


class Key:
    def __repr__(self):
        raise AssertionError("the tracer ran the program's code")


def show(name, loader, epochs=1):
    tell(**{name: [[repr(batch) for batch in loader] for _ in range(epochs)]})


def shapes():
    show("random", DataLoader(Random(), 4, shuffle=True, num_workers=2), epochs=2)
    show("random here", DataLoader(named("RandomHere", Random)(), 4, shuffle=True), epochs=2)
    show("subset", DataLoader(Subset(Subset(named("Inner")(), [9, 7, 5, 3, 1]), np.array([4, 0, 2])), 2, num_workers=1))
    show("concat", DataLoader(ConcatDataset([Numbers(3), Numbers(2)]), 2))
    show("batched", DataLoader(Batched(), 4, num_workers=1))
    show("unbatched", DataLoader(named("Unbatched")(3), None, num_workers=1))
    show("stream", DataLoader(Stream(), 2, num_workers=2), epochs=2)
    show("stream here", DataLoader(named("StreamHere", Stream)(), 2, drop_last=True))
    show("stream unbatched", DataLoader(named("StreamUnbatched", Stream)(), None, num_workers=2))
    keys = ["a/b.jpg", (1, "x"), '"<é>', Key()]
    show("keys", DataLoader(named("Keyed")(), 2, sampler=keys, collate_fn=len))
    show("large", DataLoader(Large(4), 2, num_workers=1, collate_fn=lambda items: (items[0][0], items[0][1] * 2)))
    show("spy", DataLoader(Spy(2), None, num_workers=1))


def loops():
    persistent = DataLoader(named("Persistent")(12), 2, num_workers=2, persistent_workers=True)
    next(iter(persistent))
    show("persistent", persistent, epochs=2)

    tell(
        zipped=len(
            list(zip(DataLoader(named("Left")(), 2, num_workers=1), DataLoader(named("Right")(), 2), strict=True))
        )
    )
    rebuilt = named("Rebuilt")()
    for _ in range(3):
        show("rebuilt", DataLoader(rebuilt, 5))

    counted = Counted(100)
    iterator = iter(DataLoader(counted, 2, sampler=counted.sampler(), num_workers=2))
    ahead = counted.drawn
    next(iterator)
    tell(drawn=[ahead, counted.drawn])


def out_of_order():
    if torch.__version__ < "2.6":
        return
    order = []
    for batch in DataLoader(SlowFirst(6), 2, num_workers=2, in_order=False):
        order.append(batch.tolist())
        SlowFirst.released.set()
    tell(first_unordered=order[0], unordered=sorted(order))


def early_break():
    gc.disable()  # the workers must go as the iterator does, with no help from the cycle collector
    before = len(multiprocessing.active_children())
    for number, _ in enumerate(DataLoader(named("Broken")(100), 2, num_workers=2)):
        if number == 2:
            break
    tell(left_running=len(multiprocessing.active_children()) - before)
    loader = DataLoader(named("Dropped")(4), 2)
    list(loader)
    reference, loader = weakref.ref(loader), None
    tell(is_freed=reference() is None)
    gc.enable()


def errors():
    for name, workers in (("FaultyHere", 0), ("FaultyThere", 1)):
        iterator, got = iter(DataLoader(named(name, Faulty)(), 4, num_workers=workers)), []
        for _ in range(3):
            try:
                got.append(next(iterator).tolist())
            except KeyError:
                got.append(traceback.format_exc())
        tell(**{name: got})


def alarms():
    """A signal handler's exception must reach the program wherever it lands, the tracer's own code included."""

    def ring(*_):
        raise TimeoutError

    def load(iterator):  # a function, since Python 3.13.0 leaves a loop's last jump outside the `try` around it
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            next(iterator)

    signal.signal(signal.SIGALRM, ring)
    loader, rung = DataLoader(named("Interrupted")(10**6), 2, collate_fn=len), 0
    for attempt in range(300):
        iterator = iter(loader)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.0003 + attempt * 1e-6)
            load(iterator)
        except TimeoutError:
            rung += 1
    tell(rung=rung)


if __name__ == "__main__":
    multiprocessing.set_start_method("fork", force=True)  # no longer the default in Python 3.14
    warnings.simplefilter("ignore")
    random.seed(1), np.random.seed(2), torch.manual_seed(3)
    for scenario in (shapes, loops, out_of_order, early_break, errors, alarms):
        scenario()
        gc.collect()
    tell(generators=[random.random(), np.random.rand(), torch.rand(()).item()])
    tell(argv=sys.argv, path=sys.path, heavy=[name for name in ("polars", "plotly", "rich") if name in sys.modules])
    sys.exit(7)
