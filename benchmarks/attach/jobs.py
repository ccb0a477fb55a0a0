"""jobs.py NAME FILE [ARGUMENT]: jobs that go on for ever, and print a line once they are under way."""

import hashlib
import mmap
import random
import sys
import threading
import time
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, sleep: float = 0.0, stuck_at: int | None = None) -> None:
        self.sleep, self.stuck_at = sleep, stuck_at

    def __len__(self) -> int:
        return 10**5

    def __getitem__(self, index: int) -> torch.Tensor:
        if index == self.stuck_at:
            print("stuck", flush=True)
            threading.Event().wait()
        if self.sleep:
            time.sleep(self.sleep)
        return torch.rand(8) + sum(random.random() for _ in range(2000))


def counting(file: str, workers: str = "0") -> None:
    """Keeps its count of batches in the file. With no workers it uses one core, and leaves the other free."""
    with open(file, "r+b") as opened:
        count = memoryview(mmap.mmap(opened.fileno(), 8)).cast("q")
    loader = DataLoader(Samples(0.02 * bool(int(workers))), batch_size=8, num_workers=int(workers))
    while True:
        for _ in loader:
            count[0] += 1
            if count[0] == 100:
                print("training", flush=True)


def stuck() -> None:
    for _ in DataLoader(Samples(stuck_at=100), batch_size=8, num_workers=2):
        pass


def _pipeline() -> Iterable[Any]:
    from nvidia.dali import fn, pipeline_def

    def source(info: Any) -> np.ndarray:
        time.sleep(0.01)
        return np.full((16, 16, 3), info.idx_in_epoch % 251, np.uint8)

    @pipeline_def(batch_size=8, num_threads=2, device_id=None, py_num_workers=2, seed=1)
    def pipeline() -> Any:
        return fn.noise.gaussian(fn.external_source(source, batch=False, parallel=True), stddev=9.0)

    (built := pipeline()).build()
    return (output.as_array() for (output,) in iter(built.run, None))


def printing(file: str, kind: str, pause: str) -> None:
    """Writes a hash of each batch, which depends on the seeds alone."""
    torch.manual_seed(0)
    options = {"batch_size": 8, "shuffle": True, "num_workers": 2, "multiprocessing_context": kind}
    with open(file, "w", buffering=1) as output:
        for number, batch in enumerate(_pipeline() if kind == "dali" else DataLoader(Samples(), **options)):
            print(hashlib.sha256(np.asarray(batch).tobytes()).hexdigest(), file=output)
            time.sleep(float(pause))
            if not number:
                print("training", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    globals()[sys.argv[1]](*sys.argv[2:])
