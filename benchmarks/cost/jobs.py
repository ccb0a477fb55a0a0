"""The work that is timed. `jobs.py NAME [ARGS]` does a turn for each line on stdin, and prints its size and time."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

UNTRACED = "untraced"
TWIN = "no tool"  # a second untraced job: what it seems to add is the noise
PLAIN = "no C++"  # looptrace as it is when installed without a compiler
LAUNCHER = "its launcher"  # the part of looptrace's cost that is outside the job

STEADY_ENVIRONMENT = {
    "PYTHONWARNINGS": "ignore",
    "PYTHONHASHSEED": "0",
    # Whether glibc gives each picture's memory back, and faults it in again, depends on what else lies on the heap.
    # That is chance, and can move a job's time by a tenth.
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}

Turn = Callable[[], int]
"""Does some work, and says how many units."""


class Numbers:
    def __init__(self, count: int, load: Callable[[int], object] = int) -> None:
        self.count, self.load = count, load

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> object:
        return self.load(index)


def per_sample(batches: Callable[[], Iterable[Any]], samples: int) -> Turn:
    def turn() -> int:
        for _ in batches():
            pass
        return samples

    return turn


def epochs(dataset: Any, batch_size: int, **settings: Any) -> Turn:
    from torch.utils.data import DataLoader

    loader = DataLoader(dataset, batch_size, **settings)
    return per_sample(lambda: loader, len(dataset))


def stretches(dataset: Any, batch_size: int, length: int, **settings: Any) -> Turn:
    """A turn is the next `length` batches, of one epoch after another."""
    from torch.utils.data import DataLoader

    batches = itertools.chain.from_iterable(itertools.repeat(DataLoader(dataset, batch_size, **settings)))
    return per_sample(lambda: itertools.islice(batches, length), length * batch_size)


def trivial(batches: str) -> Turn:
    return stretches(Numbers(1_000_000), 1000, int(batches), num_workers=1, persistent_workers=True)


def in_place(batches: str) -> Turn:
    return stretches(Numbers(1_000_000), 1000, int(batches), collate_fn=len)


def single(batches: str) -> Turn:
    return stretches(Numbers(10_000), 1, int(batches), collate_fn=list)


def handed_over(batches: str) -> Turn:
    return stretches(Numbers(100_000), 1, int(batches), collate_fn=list, num_workers=1, persistent_workers=True)


def elements(count: str) -> Turn:
    import torch

    torch.set_vital = lambda *_: None  # torchdata calls it, and torch no longer has it
    from torchdata import nodes

    loader = nodes.Loader(nodes.Batcher(nodes.Mapper(nodes.IterableWrapper(range(int(count))), abs), 1000))
    return per_sample(lambda: loader, int(count))


def metrics() -> Turn:
    import looptrace

    single("10000")()
    return per_sample(lambda: (looptrace.metrics() for _ in range(5000)), 5000)


def clients() -> Turn:
    loaders = [epochs(Numbers(40), 4, collate_fn=list) for _ in range(1000)]
    return lambda: sum(epoch() for epoch in loaders)


def sleepers() -> Turn:
    return epochs(Numbers(16 * 32 * 100, lambda _: time.sleep(0.01) or 0), 32, num_workers=16)


def brief(count: str) -> Turn:
    epoch = epochs(Numbers(4), 2, num_workers=2, collate_fn=list)
    return per_sample(lambda: (epoch() for _ in range(int(count))), int(count))


def images(folder: str, batches: str) -> Turn:
    import torch
    from torchvision import datasets
    from torchvision.transforms import Compose, Normalize, RandomHorizontalFlip, RandomResizedCrop, ToTensor

    torch.manual_seed(0)  # the same crops under every tool
    steps = Compose([RandomResizedCrop(224), RandomHorizontalFlip(), ToTensor(), Normalize(0.5, 0.2)])
    return stretches(datasets.ImageFolder(folder, steps), 16, int(batches), num_workers=2, persistent_workers=True)


def pipeline(folder: str) -> Turn:
    from nvidia.dali import Pipeline, fn

    with Pipeline(batch_size=16, num_threads=2, device_id=None, seed=0) as pipe:
        encoded, _ = fn.readers.file(file_root=folder)
        pipe.set_outputs(fn.resize(fn.decoders.image(encoded, device="cpu"), size=[224, 224]))
    pipe.build()
    return per_sample(lambda: (pipe.run() for _ in range(8)), 8 * 16)


def children() -> Turn:
    """The first one leaves a span, as proof that children are traced."""
    subprocess.run([sys.executable, "-c", "import looptrace\nwith looptrace.span('boot'): pass"], check=True)

    return per_sample(lambda: (subprocess.run([sys.executable, "-c", "pass"], check=True) for _ in range(20)), 20)


def write_jpegs(folder: Path, count: int = 256) -> None:
    import numpy as np
    from PIL import Image

    (folder / "class").mkdir(parents=True)
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)):
        picture = Image.fromarray(noise).resize((640, 480), Image.Resampling.BICUBIC)
        picture.save(folder / "class" / f"{number}.jpg", quality=90)


if __name__ == "__main__":
    take_turn = globals()[sys.argv[1]](*sys.argv[2:])
    while os.read(0, 1):
        began = time.perf_counter()
        print("turn", take_turn(), time.perf_counter() - began, flush=True)
