"""A job whose samples time their own lines. Usage: timed_lines.py SECONDS WORKERS SCALE, with -1 workers for no loader.

It prints each line's total time, and the CPU time of the launcher's sampling thread.
"""

import json
import os
import sys
import time
import zlib
from pathlib import Path
from time import perf_counter as clock

SECONDS, WORKERS, SCALE = float(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
DATA, CALLS, NAP = os.urandom(int(60_000 * SCALE)), range(int(20_000 * SCALE)), 0.002 * SCALE


def tiny(value: int) -> int:
    return value


def nested(value: int) -> int:
    return tiny(value) + tiny(1)


def sample() -> tuple[float, ...]:
    t0 = clock()
    zlib.compress(DATA)  # one C call
    t1 = clock()
    list(map(nested, CALLS))  # short calls
    t2 = clock()
    time.sleep(NAP)  # blocked
    t3 = clock()
    sum(value for value in CALLS)  # a generator
    return t1 - t0, t2 - t1, t3 - t2, clock() - t3


class Samples:
    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, _: int) -> tuple[float, ...]:
        return sample()


def sampler_cpu() -> float:
    threads = Path(f"/proc/{os.getppid()}/task").iterdir()
    return sum(int((t / "schedstat").read_text().split()[0]) for t in threads if int(t.name) != os.getppid()) / 1e9


if __name__ == "__main__":
    began, batches = clock(), ([sample()] for _ in iter(int, 1))
    if WORKERS >= 0:
        from torch.utils.data import DataLoader

        batches = DataLoader(Samples(), int(8 / SCALE), num_workers=WORKERS, collate_fn=list)
    totals, end = [0.0] * 4, clock() + SECONDS
    for batch in batches:
        totals = [sum(times) for times in zip(totals, *batch, strict=True)]
        if clock() > end:
            break
    print(json.dumps({"totals": totals, "cpu": sampler_cpu(), "seconds": clock() - began}))
