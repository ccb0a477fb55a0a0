"""Datasets, samplers and loaders that are legal, and unlike the usual ones."""

import contextlib
import io
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, get_worker_info

import looptrace

SIZE = 11


class Refusal(Exception):
    def __init__(self, code, reason):
        super().__init__(code, reason)


def warn(message, stacklevel):
    """In a worker, this returns the warning's text in a list, to be sent with the batch. A worker runs ahead of the
    loop by as much as it has time for, so only the warnings of the batches that the loop takes are certain."""
    if not get_worker_info():
        warnings.warn(message, UserWarning, stacklevel=stacklevel + 1)
        return []
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        warnings.warn(message, UserWarning, stacklevel=stacklevel + 1)
    return [shown.getvalue()]


class Plain:
    """`quirk` is what its sixth call does."""

    def __init__(self, quirk):
        self.quirk, self.calls = quirk, 0

    def __len__(self):
        return SIZE

    def __getitem__(self, key):
        self.calls += 1
        if self.calls == 6 and self.quirk == "warns":
            return *warn("an old file", stacklevel=4), *self.load(key)
        if self.calls == 6 and self.quirk:
            raise self.quirk(*(7, "no")[: 1 + (self.quirk is Refusal)])
        return self.load(key)

    def load(self, key):
        return repr(key), self.calls


class Drawing(Plain):
    def load(self, key):
        return repr(key), random.random(), float(np.random.rand()), torch.rand(1).item()


class Batched(Plain):
    def __getitems__(self, keys):
        return [(type(keys).__name__, self[key]) for key in keys][::-1]


class Shortening(Plain):
    def __getitems__(self, keys):
        del keys[1:]
        return [self[keys[0]]]


class Threaded(Plain):
    def load(self, key):
        thread = threading.Thread(target=repr, args=(key,))
        thread.start()
        thread.join()
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(repr, (key, self.calls)))


class Spanned(Plain):
    @looptrace.span
    def load(self, key):
        return repr(key), looptrace.whoami().worker_id


class Nesting(Plain):
    def load(self, key):
        return repr(key), [batch.tolist() for batch in DataLoader(range(3), 2, shuffle=True)]


class Touchy(Plain):
    """It objects to everything that torch has no reason to do to a dataset."""

    def __repr__(self):
        print("the dataset was touched")
        raise Refusal(1, "touched")

    __str__ = __bool__ = __hash__ = __sizeof__ = __dir__ = __repr__
    secret = property(__repr__)

    def __eq__(self, other):
        return repr(self)


class Slotted:
    __slots__ = ("inner",)

    def __init__(self, quirk):
        self.inner = Plain(quirk)

    def __len__(self):
        return SIZE

    def __getitem__(self, key):
        return self.inner[key]


class Stream(IterableDataset):
    def __init__(self, quirk):
        self.inner = Drawing(quirk)

    def begin(self):
        """Workers that share a stream count their calls afresh in each epoch, which keeps their shares even. If one
        ended early, the others would be sent more work from whenever the loop heard of it."""
        worker = get_worker_info()
        if worker and worker.num_workers > 1:
            self.inner.calls = 0
        return worker

    def __iter__(self):
        worker = self.begin()
        return (self.inner[key] for key in (range(worker.id, SIZE, worker.num_workers) if worker else range(SIZE)))


class Overlong(Stream):
    def __len__(self):
        return 2


class OwnIterator(Stream):
    def __iter__(self):
        self.begin()
        self.left = SIZE
        return self

    def __next__(self):
        self.left -= 1
        if self.left < 0:
            raise StopIteration
        return self.inner[self.left]


class Labelling(Subset):
    def __getitem__(self, key):
        return "labelled", super().__getitem__(key)

    def __getitems__(self, keys):
        return [self[key] for key in keys]


class LazyBatches:
    """Each batch is a generator, which draws as it is read."""

    def __iter__(self):
        return ((random.randrange(SIZE) for _ in range(3)) for _ in range(4))


class Repeating(DataLoader):
    def __iter__(self):
        for batch in super().__iter__():
            yield from (batch, batch)


class Endless(DataLoader):
    iterator = None

    def __iter__(self):
        self.iterator = self.iterator or super().__iter__()
        return self.iterator


class Unhashable(DataLoader):
    __hash__ = None

    def __eq__(self, other):
        raise Refusal(2, "compared")


def drawing_collate(samples):
    return [*warn("collating", stacklevel=2), samples, random.random()]


def reseed(worker_id):
    np.random.seed(worker_id)
