"""Jobs that outgrow a small budget, and count for themselves what they got. Usage: long_jobs.py JOB"""

import multiprocessing
import os
import sys
import time

import numpy as np
from telling import tell
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import looptrace

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14


class Numbers:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index


class Ragged(IterableDataset):
    """Each worker's last batch is short, by a different amount."""

    def __iter__(self):
        worker = get_worker_info()
        return iter(range(2003 + 11 * (worker.id if worker else 0)))


class Early(IterableDataset):
    def __iter__(self):
        return iter(range(65))


class Ranges(Numbers): ...


class Late(Numbers): ...


class Stuck(Numbers):
    def __getitem__(self, index):
        time.sleep(4 * (index == 7))
        return index


def use(name, loader, epochs=1, most=None):
    sizes, began = [], time.monotonic()
    for _ in range(epochs):
        for number, batch in enumerate(loader, 1):
            sizes.append(len(batch))
            if number == most:
                break
    tell(**{name: {"samples": sum(sizes), "batches": len(sizes), "seconds": time.monotonic() - began}})


def thinned():
    use("Numbers", DataLoader(Numbers(80_000), 1000, collate_fn=list))


def indexed():
    use("Numbers", DataLoader(Numbers(10_007), 32, num_workers=2, collate_fn=list), epochs=8, most=400)
    use("Late", DataLoader(Late(25), 10))
    use("Stuck", DataLoader(Stuck(10), 5, num_workers=1))


def side_by_side():
    """One stream is prefetched at the start and read at the end. Two loaders take turns in between."""
    early = iter(DataLoader(Early(), 64, num_workers=1))
    ranges = DataLoader(Ranges(80_000), batch_sampler=[range(n, n + 50) for n in range(0, 80_000, 50)])
    use("Ranges", (batch for batch, _ in zip(ranges, DataLoader(Numbers(80_000), 50), strict=True)))
    use("Early", early)


def block_past_the_budget():
    stream(workers=0)
    with looptrace.trace("inner") as inner:
        use("Late", DataLoader(Late(25), 10))
    tell(inner=inner.summary)


def stream(workers=2):
    use("Ragged", DataLoader(Ragged(), 16, num_workers=workers, collate_fn=list), epochs=30)


def stream_in_the_loop():
    stream(workers=0)


def read_ahead():
    from accelerate import Accelerator

    use("Numbers", Accelerator(cpu=True).prepare(DataLoader(Numbers(10_007), 16)), epochs=12, most=300)


def pipeline():
    from nvidia.dali import fn, pipeline_def

    image = np.zeros((16, 16, 3), np.uint8)

    @pipeline_def(batch_size=64, num_threads=2, device_id=None)
    def flips():
        return fn.flip(fn.flip(fn.external_source(lambda _: image, batch=False, layout="HWC")), vertical=1)

    pipe = flips()
    use("flip", (pipe.run()[0] for _ in range(900)))


def short_lived_workers():
    loader, descriptors = DataLoader(Numbers(8), 2, num_workers=2, collate_fn=list), []
    for _ in range(10):
        use("Numbers", loader, epochs=5)
        descriptors.append(len(os.listdir("/proc/self/fd")))
    tell(descriptors=descriptors)


globals()[sys.argv[1]]()
