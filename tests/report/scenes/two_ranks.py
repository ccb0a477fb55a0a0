"""Two ranks that set up in different functions. Each has three loaders, which helpers build for it."""

import multiprocessing
import os
import time

from torch.utils.data import DataLoader


class ADatasetWithANameSoLongThatTheLineWouldNotFit:
    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(0.003)
        return index


def build():
    return DataLoader(ADatasetWithANameSoLongThatTheLineWouldNotFit(), batch_size=2)


def build_for_testing():
    return build()


def download():
    time.sleep(1)


def unpack():
    time.sleep(1)


def main(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    first = build()
    second = build_for_testing()
    third = build_for_testing()
    list(first)
    (download, unpack)[rank]()
    list(second)
    list(third)


ranks = [multiprocessing.get_context("fork").Process(target=main, args=[rank]) for rank in range(2)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
