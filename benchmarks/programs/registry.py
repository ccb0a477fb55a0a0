"""What is planted in each program, and the pieces that programs are made of."""

import io
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

Job = Callable[..., float]
"""Takes the loader's settings, and returns the samples a second that its own loop measured."""


@dataclass
class Program:
    cause: str | None
    settings: dict[str, Any]
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    """Values to rerun, one setting at a time."""
    hazards: tuple[str, ...] = ()
    job: Job = float

    def __call__(self, job: Job) -> Job:
        self.job = job
        PROGRAMS[job.__name__] = self
        return job


PROGRAMS: dict[str, Program] = {}


def train(
    epochs: Iterable[Iterable[Any]], step: Callable[[int], object] = int, size: Callable[[Any], int] = len
) -> float:
    samples, began = 0, time.perf_counter()
    for batches in epochs:
        for number, batch in enumerate(batches):
            samples += size(batch)
            step(number)
    return samples / (time.perf_counter() - began)


def wait(milliseconds: float, seed: int | None = None, spread: float = 0.4) -> None:
    """Storage or a GPU. With a seed, the time varies as latencies do."""
    time.sleep(milliseconds / 1000 * (1 if seed is None else random.Random(seed).lognormvariate(0, spread)))


@cache
def jpeg(side: int) -> bytes:
    from PIL import Image

    noise = Image.frombytes("RGB", (side // 8, side // 8), random.Random(0).randbytes(3 * (side // 8) ** 2))
    encoded = io.BytesIO()
    noise.resize((side, side), Image.Resampling.BICUBIC).save(encoded, "JPEG", quality=90)
    return encoded.getvalue()
