"""Loaders whose time goes on something other than ordinary samples. Remarks mark the lines that must be named."""

import itertools
import time

from torch.utils.data import DataLoader, IterableDataset


class Items:
    def __len__(self):
        return 96

    def __getitem__(self, index):
        time.sleep(0.002)
        return index


def records():
    for number in itertools.count():
        time.sleep(0.001)  # reads a record
        yield number


class Resumed(IterableDataset):
    def __iter__(self):
        stream = records()
        for _ in range(1500):
            next(stream)  # drops a record
        yield from itertools.islice(stream, 96)


class Pauses(IterableDataset):
    def __iter__(self):
        yield from itertools.islice(records(), 96)
        time.sleep(1)  # closes the stream


class Indexed(Items):
    index = None

    def build(self):
        time.sleep(1.5)  # builds the index
        return {}

    def __getitem__(self, index):
        if self.index is None:
            self.index = self.build()  # asks for the index
        return super().__getitem__(index)


class Counted(Items):
    pass


class Twin(Items):
    pass


class Kept(Items):
    pass


class Skipped(Items):
    pass


def on_device(loader):
    yield from loader


def train(batches):
    for _ in batches:
        time.sleep(0.01)


train(DataLoader(Resumed(), batch_size=4))
train(DataLoader(Pauses(), batch_size=4, num_workers=2))
train(DataLoader(Indexed(), batch_size=4, num_workers=2))

loader = DataLoader(Counted(), batch_size=2)
total = len(list(on_device(loader)))  # counts
train(on_device(loader))

total = sum(1 for _ in DataLoader(Twin(), batch_size=2))  # counts a twin
train(DataLoader(Twin(), batch_size=2))

kept = list(DataLoader(Kept(), batch_size=2))
train(DataLoader(Kept(), batch_size=2))

batches = iter(DataLoader(Skipped(), batch_size=1))
for _ in range(64):
    next(batches)  # catches up
train(batches)
