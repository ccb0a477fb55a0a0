"""training.py NAME [OPTION=VALUE]...: trains until it is stopped, and prints a line once it is under way."""

import itertools
import multiprocessing
import queue
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

SECRET = "hunter2-correct-horse"
OPTIONS = {name: int(value) if value.isdecimal() else value for name, value in (x.split("=") for x in sys.argv[2:])}


def compute(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        pass


class Clips(Dataset):
    def __init__(self, length=10**6, sleep=4, stuck_at=None, how="lock", lock=None):
        self.length, self.sleep, self.stuck_at, self.how, self.lock = length, sleep, stuck_at, how, lock
        self.password = SECRET

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index == self.stuck_at:
            self.hang()
        if self.lock:
            with self.lock:
                time.sleep(self.sleep / 1000)
        elif self.sleep:
            time.sleep(self.sleep / 1000)  # the costly line
        return torch.tensor([index])

    def hang(self):
        print("stuck", flush=True)
        if self.how == "lock":
            (held := threading.Lock()).acquire()
            held.acquire()  # the lock
        while True:
            compute(1)


class Shards(IterableDataset):
    """Only the first worker has any data."""

    def __iter__(self):
        if get_worker_info().id == 0:
            for index in itertools.count():
                time.sleep(0.004)
                yield index


def train(batches, step=2, after=4):
    for number, _ in enumerate(batches):
        time.sleep(step / 1000)
        if number == after:
            print("training", flush=True)


def waiting():
    workers, context = OPTIONS.get("workers", 2), OPTIONS.get("start")
    loader = DataLoader(Clips(), batch_size=8, num_workers=workers, multiprocessing_context=context)  # the loader
    for number, _ in enumerate(loader):
        time.sleep(0.004)
        if number == 4:
            print("training", flush=True)


def keeping_up():
    train(DataLoader(Clips(sleep=0), batch_size=4, num_workers=1), step=200, after=1)


def short_epochs():
    loader = DataLoader(Clips(16, sleep=1), batch_size=4, num_workers=2)
    while True:
        train(loader, after=0)


def zipped():
    """The longer loader's iterator is left unfinished, and is dropped only once the next has been made."""
    shorter, longer = range(4), DataLoader(Clips(64, sleep=1), batch_size=4, num_workers=4)
    while True:
        pairs = zip(shorter, longer, strict=False)
        train(pairs, step=10, after=0)


def beside_another():
    """The loop spends next to no time in either, and only the first has a new iterator in each second."""
    endless = iter(DataLoader(range(10**7)))
    while True:
        train(zip(DataLoader(Clips(20, sleep=0)), endless, strict=False), step=50, after=0)


def locked():
    train(DataLoader(Clips(lock=multiprocessing.Lock()), batch_size=4, num_workers=4))


def one_shard():
    train(DataLoader(Shards(), batch_size=8, num_workers=3))


def prefetching():
    ready = queue.Queue(2)

    def fill():
        for batch in DataLoader(Clips(), batch_size=8):
            ready.put(batch)

    threading.Thread(target=fill, daemon=True).start()
    train(iter(ready.get, None), step=OPTIONS["step"])


def stuck():
    train(
        DataLoader(Clips(stuck_at=43, how=OPTIONS["how"]), batch_size=8, num_workers=OPTIONS.get("workers", 2)),
        after=None,
    )


def ranks():
    dist.init_process_group("gloo")
    is_last = dist.get_rank() == dist.get_world_size() - 1
    clips = Clips(sleep=6 * is_last, stuck_at=OPTIONS.get("stuck_at") if is_last else None)
    for number, _ in enumerate(DataLoader(clips, batch_size=8, num_workers=1)):
        time.sleep(0.004)
        dist.all_reduce(torch.zeros(1))
        if number == 2 and is_last and "stuck_at" not in OPTIONS:
            print("training", flush=True)


class Source:
    def __call__(self, info):
        import numpy as np

        time.sleep(0.004)  # the source's line
        return np.zeros((8, 8, 3), np.uint8)


def dali():
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=8, num_threads=2, device_id=None, py_num_workers=2, py_start_method="fork")
    def pipeline():
        images = fn.external_source(Source(), batch=False, parallel=bool(OPTIONS["parallel"]), layout="HWC")
        return fn.resize(images, size=[16, 16])

    (built := pipeline()).build()
    train(iter(built.run, None))


if __name__ == "__main__":
    torch.set_num_threads(1)
    globals()[sys.argv[1]]()
