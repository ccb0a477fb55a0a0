"""The data that a recipe describes: real JPEG decoding for CPU time, and sleeps for storage."""

import functools
import io
import multiprocessing
import random
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from recipes import Data
from torch.utils.data import Dataset, IterableDataset, get_worker_info


def _thumbnail() -> bytes:
    noise = Image.frombytes("RGB", (16, 16), random.Random(0).randbytes(3 * 16 * 16))
    noise.resize((48, 48), Image.Resampling.BICUBIC).save(encoded := io.BytesIO(), "JPEG", quality=90)
    return encoded.getvalue()


_JPEG = _thumbnail()


def compute(milliseconds: float) -> None:
    """By CPU time and not by a count of images, so that a machine whose speed drifts still runs the same program."""
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        Image.open(io.BytesIO(_JPEG)).load()


def wait(milliseconds: float) -> None:
    if milliseconds:
        time.sleep(milliseconds / 1000)


def _factors(spread: str, count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    factors = {
        "even": np.ones(count),
        "lognormal": rng.lognormal(0, 0.7, count),
        "rare": np.where(rng.permutation(count) < max(2, count // 120), 80.0, 1.0),
        "bimodal": np.where(rng.random(count) < 0.2, 6.0, 1.0),
    }[spread]
    return factors / factors.mean()


class Records:
    """`progress` is the share of the job that is done, in memory that the workers see too."""

    def __init__(self, data: Data, seed: int, slowness: float, progress: Any) -> None:
        self.data, self.progress = data, progress
        self.count = data.batches * data.batch_size
        self.factors = slowness * _factors(data.spread, self.count, seed)
        self.disk = multiprocessing.Lock() if data.kind == "locked" else None
        if data.kind == "cached":
            self.read = functools.cache(self.read)

    def read(self, index: int) -> int:
        factor = self.factors[index] * (self.data.slowdown if self.progress.value > 2 / 3 else 1)
        if self.disk:
            with self.disk:
                wait(self.data.latency * factor)
        else:
            wait(self.data.latency * factor)
        compute(self.data.cpu * factor)
        return index

    def sample(self, index: int) -> Any:
        label = self.read(index)
        if self.data.payload == "image":
            return torch.full((3, 96, 96), float(label)), label
        if self.data.payload == "record":
            return {name: torch.full((32,), label) for name in ("tokens", "mask", "types", "labels")}
        return label


class Indexed(Records, Dataset):
    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.sample(index)


class Batched(Indexed):
    def __getitems__(self, indices: list[int]) -> list[Any]:
        return [self.sample(index) for index in indices]


class Stream(Records, IterableDataset):
    def __iter__(self) -> Iterator[Any]:
        worker, shards = get_worker_info(), self.data.shards
        batches = np.array_split(np.arange(self.count).reshape(-1, self.data.batch_size), shards)
        for shard in batches[worker.id :: worker.num_workers] if worker else batches:
            yield from map(self.sample, shard.ravel().tolist())


class Buffered(Stream):
    def __iter__(self) -> Iterator[Any]:
        buffer, rng = [], random.Random()
        for sample in super().__iter__():
            buffer.append(sample)
            if len(buffer) > self.count // 5:
                yield buffer.pop(rng.randrange(len(buffer)))
        yield from buffer


class Mining:
    """A batch sampler that scores candidates in the training process."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def __iter__(self) -> Iterator[list[int]]:
        for batch in range(self.data.batches):
            compute(0.4 * self.data.batch_size * (self.data.cpu + self.data.latency))
            yield list(range(batch * self.data.batch_size, (batch + 1) * self.data.batch_size))


KINDS = {"batched": Batched, "stream": Stream, "buffered": Buffered}
