"""Jobs on torch's DataLoader. The causes hold on a machine with two cores."""

import fcntl
import hashlib
import io
import multiprocessing
import os
import random
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from programs.registry import Program, jpeg, train, wait

WORKERS = {"num_workers": [0, 1, 2, 4, 8]}
SOME_WORKERS = {"num_workers": [1, 2, 4, 8, 12]}


class Loaded(Dataset):
    def __init__(self, length: int, load: Callable[[int], Any]) -> None:
        self.length, self.load = length, load

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        return self.load(index)


class Shards(IterableDataset):
    def __init__(self, lengths: list[int]) -> None:
        self.lengths = lengths

    def __iter__(self) -> Iterator[int]:
        worker = get_worker_info()
        for shard in range(worker.id, len(self.lengths), worker.num_workers) if worker else range(len(self.lengths)):
            for record in range(10_000 * shard, 10_000 * shard + self.lengths[shard]):
                wait(3, record)
                yield record


def decode(side: int) -> torch.Tensor:
    return torch.from_numpy(np.array(Image.open(io.BytesIO(jpeg(side))).resize((64, 64))))


def fetch(milliseconds: float, side: int = 64, spread: float = 0.4) -> Callable[[int], torch.Tensor]:
    def load(index: int) -> torch.Tensor:
        wait(milliseconds, index, spread)
        return decode(side)

    return load


@Program("consumer-bound", {"num_workers": 2}, WORKERS)
def slow_model(**settings: Any) -> float:
    return train([DataLoader(Loaded(800, lambda _: decode(192)), 16, **settings)], lambda step: wait(40, step, 0.2))


@Program("too-few-workers", {"num_workers": 3}, SOME_WORKERS)
def object_store(**settings: Any) -> float:
    return train([DataLoader(Loaded(600, fetch(9)), 6, shuffle=True, **settings)], lambda _: wait(7))


@Program("too-few-workers", {"num_workers": 1}, WORKERS)
def one_decoder(**settings: Any) -> float:
    return train([DataLoader(Loaded(640, lambda _: decode(480)), 16, **settings)], lambda _: wait(10))


@Program("too-few-workers", {"num_workers": 0}, WORKERS)
def read_then_decode(**settings: Any) -> float:
    return train([DataLoader(Loaded(480, fetch(2.5, 320)), 12, **settings)], lambda _: wait(12))


@Program("cpu-saturated", {"num_workers": 4}, WORKERS)
def large_photos(**settings: Any) -> float:
    return train([DataLoader(Loaded(640, lambda _: decode(720)), 16, **settings)], lambda _: wait(5))


@Program("cpu-restricted", {"num_workers": 3}, {"num_workers": [1, 6]})
def narrowed_by_a_library(**settings: Any) -> float:
    cores, text = os.sched_getaffinity(0), random.Random(0).randbytes(100_000)
    os.sched_setaffinity(0, {max(cores)})
    try:
        return train([DataLoader(Loaded(800, lambda _: len(zlib.compress(text))), 10, **settings)])
    finally:
        os.sched_setaffinity(0, cores)


@Program("thread-oversubscription", {"num_workers": 3})
def hashing_pool(**settings: Any) -> float:
    block, pool = bytes(600_000), cache(lambda: ThreadPoolExecutor(12))
    return train([DataLoader(Loaded(600, lambda _: len([*pool().map(hashlib.sha1, [block] * 12)])), 6, **settings)])


@Program("shared-resource", {"num_workers": 6}, SOME_WORKERS)
def two_connections(**settings: Any) -> float:
    connections = multiprocessing.Semaphore(2)

    def load(index: int) -> torch.Tensor:
        with connections:
            wait(6, index, 0.3)
        return decode(96)

    return train([DataLoader(Loaded(720, load), 6, **settings)], lambda _: wait(2))


@Program("shared-resource", {"num_workers": 3}, SOME_WORKERS)
def locked_file(**settings: Any) -> float:
    with tempfile.NamedTemporaryFile() as archive:

        def load(index: int) -> int:
            with open(archive.name) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                wait(3, index, 0.5)
            return index

        return train([DataLoader(Loaded(600, load), 10, **settings)])


@Program("shared-resource", {"num_workers": 4}, SOME_WORKERS)
def rate_limited_api(**settings: Any) -> float:
    next_slot = multiprocessing.Value("d", 0.0)

    def load(index: int) -> int:
        with next_slot.get_lock():
            next_slot.value = slot = max(next_slot.value, time.monotonic()) + 0.004
        time.sleep(max(0.0, slot - time.monotonic()))
        return index

    return train([DataLoader(Loaded(500, load), 5, **settings)])


@Program("worker-startup", {"num_workers": 2}, {"persistent_workers": [True], "num_workers": [1, 4]})
def slow_to_connect(**settings: Any) -> float:
    loader = DataLoader(Loaded(64, fetch(1.5)), 8, worker_init_fn=lambda _: wait(250), **settings)
    return train([loader] * 6, lambda _: wait(3))


@Program("idle-workers", {"num_workers": 6}, {"num_workers": [1, 2, 10]})
def two_shards(**settings: Any) -> float:
    return train([DataLoader(Shards([400, 400]), 10, **settings)], lambda _: wait(2))


@Program("idle-workers", {"num_workers": 4})
def one_large_shard(**settings: Any) -> float:
    return train([DataLoader(Shards([600, 80, 80, 80]), 10, **settings)], lambda _: wait(2))


@Program("stragglers", {"num_workers": 4}, {"in_order": [False], "prefetch_factor": [4, 8], "num_workers": [2, 8]})
def a_few_long_videos(**settings: Any) -> float:
    def load(index: int) -> torch.Tensor:
        wait(160 if random.Random(index).random() < 0.008 else 0.8, index)
        return decode(48)

    return train([DataLoader(Loaded(1500, load), 6, **settings)], lambda _: wait(4))


@Program("transfer", {"num_workers": 2}, {"num_workers": [1, 4]})
def pickled_boxes(**settings: Any) -> float:
    boxes = [{"box": [float(number)] * 4, "label": str(number)} for number in range(1500)]
    loader = DataLoader(Loaded(640, lambda _: [{**box} for box in boxes]), 8, collate_fn=list, **settings)
    return train([loader], lambda _: wait(2))


@Program("transfer", {"num_workers": 3}, {"num_workers": [1, 6]})
def arrays_through_a_pipe(**settings: Any) -> float:
    volume = np.zeros((96, 96, 96), np.float32)
    return train([DataLoader(Loaded(300, lambda _: volume.view()), 4, collate_fn=list, **settings)], lambda _: wait(2))


@Program("slow-sampler", {"num_workers": 3}, WORKERS)
def ranked_by_loss(**settings: Any) -> float:
    losses = np.random.default_rng(0).random(500_000)
    hardest = (np.argsort(losses)[:8].tolist() for _ in range(100))
    return train([DataLoader(Loaded(len(losses), fetch(1)), batch_sampler=hardest, **settings)], lambda _: wait(3))


@Program("shallow-prefetch", {"num_workers": 2, "prefetch_factor": 1}, {"prefetch_factor": [2, 4, 8]})
def gradient_accumulation(**settings: Any) -> float:
    loader = DataLoader(Loaded(640, fetch(4, spread=0.1)), 5, **settings)
    return train([loader], lambda step: wait(130 if step % 16 == 15 else 1))


@Program("too-few-workers", {"num_workers": 2}, {"persistent_workers": [True]}, hazards=("cache-lost",))
def shuffled_cache(**settings: Any) -> float:
    images: dict[int, torch.Tensor] = {}

    def load(index: int) -> torch.Tensor:
        if index not in images:
            images[index] = fetch(5)(index)
        return images[index]

    return train([DataLoader(Loaded(240, load), 8, shuffle=True, **settings)] * 4, lambda _: wait(3))


@Program(None, {"num_workers": 2}, hazards=("memory-growth",))
def list_of_records(**settings: Any) -> float:
    records = [(number, f"{number:080}") for number in range(1_000_000)]

    def load(index: int) -> int:
        wait(3)
        return sum(len(name) for _, name in records[1000 * index : 1000 * (index + 1)])

    return train([DataLoader(Loaded(1000, load), 10, **settings)])


@Program(None, {"num_workers": 2})
def array_of_records(**settings: Any) -> float:
    """The healthy twin of the one above."""
    records = np.arange(25_000_000)

    def load(index: int) -> int:
        wait(3)
        return int((records[25_000 * index : 25_000 * (index + 1)] * 2).sum())

    return train([DataLoader(Loaded(1000, load), 10, **settings)])
