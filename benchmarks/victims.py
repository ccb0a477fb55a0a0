"""The job behind kills.py: it forks one training process for each seed, and kills it or a worker of it.

Usage: victims.py FOLDER FIRST_SEED COUNT

Forking them from here saves importing torch for each. Every process says what it has done in its trial's log,
with one write to an append-only file, which owes nothing to looptrace.
"""

import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOADERS = [("torch", "fork"), ("dali", "fork"), ("dali", "spawn"), ("torch", "forkserver"), ("torch", "spawn")]
VICTIMS = ["worker", "main process"]
BEGAN, RETURNED, DELIVERED, KILLED = "began", "returned", "delivered", "killed"

_WORKERS = 2
_PATIENCE_S = 120
_FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Trial:
    seed: int
    folder: Path

    @property
    def kind(self) -> tuple[str, str, str]:
        """Library, start method and victim. Any ten seeds in a row cover all the kinds."""
        return *LOADERS[self.seed % len(LOADERS)], VICTIMS[self.seed % len(VICTIMS)]

    @property
    def log(self) -> Path:
        return self.folder / f"{self.seed}.log"

    def entries(self) -> list[tuple[str, int, int]]:
        """What happened, the pid of the process that it happened to, and which sample or batch."""
        lines = self.log.read_text().split("\n")[:-1]
        return [(what, int(pid), int(number)) for what, pid, number in map(str.split, lines)]


class Logged:
    """A dataset, and a DALI source."""

    def __init__(self, log: Path, sample_seconds: float = 0) -> None:
        self._log = log
        self._sample_seconds = sample_seconds
        self._descriptors: dict[int, int] = {}

    def tell(self, what: str, number: int, pid: int | None = None) -> None:
        if (own := os.getpid()) not in self._descriptors:
            self._descriptors[own] = os.open(self._log, os.O_WRONLY | os.O_APPEND)
        os.write(self._descriptors[own], f"{what} {pid or own} {number}\n".encode())

    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, index: int) -> int:
        self.tell(BEGAN, index)
        if self._sample_seconds:
            time.sleep(self._sample_seconds)
        self.tell(RETURNED, index)
        return index


@dataclass
class Source:
    dataset: Logged

    def __call__(self, info: Any) -> Any:
        import numpy as np

        return np.array(self.dataset[info.idx_in_epoch])


def torch_batches(dataset: Logged, batch_size: int, start_method: str) -> Iterator[object]:
    from torch.utils.data import DataLoader

    multiprocessing.set_forkserver_preload(["torch"])
    return iter(DataLoader(dataset, batch_size, num_workers=_WORKERS, multiprocessing_context=start_method))


def dali_batches(dataset: Logged, batch_size: int, start_method: str) -> Iterator[object]:
    from nvidia.dali import Pipeline, fn

    with Pipeline(batch_size, 1, None, py_num_workers=_WORKERS, py_start_method=start_method) as pipeline:
        pipeline.set_outputs(fn.external_source(Source(dataset), batch=False, parallel=True))
    return (pipeline.run() for _ in itertools.count())


def train(trial: Trial, batch_size: int, sample_seconds: float) -> None:
    os.setsid()
    library, start_method, _ = trial.kind
    batches = {"torch": torch_batches, "dali": dali_batches}[library]
    loop = Logged(trial.log)
    for number, _batch in enumerate(batches(Logged(trial.log, sample_seconds), batch_size, start_method)):
        loop.tell(DELIVERED, number)


def kill_one(trial: Trial) -> None:
    chance = random.Random(trial.seed)
    trial.log.touch()
    # With samples that take no time, a kill is likely to land in looptrace's own code.
    main = _FORK.Process(target=train, args=(trial, chance.choice([4, 32, 256]), chance.choice([0, 1e-4, 2e-3])))
    main.start()
    assert main.pid
    try:
        deadline = time.monotonic() + _PATIENCE_S
        while len(workers := sorted({pid for what, pid, _ in trial.entries() if what == RETURNED})) < _WORKERS:
            if not main.is_alive() or time.monotonic() > deadline:
                raise RuntimeError(f"the workers of seed {trial.seed} never began")
            time.sleep(0.02)
        victim = chance.choice(workers) if trial.kind[2] == "worker" else main.pid
        time.sleep(chance.uniform(0, 0.3))
        os.kill(victim, signal.SIGKILL)
        Logged(trial.log).tell(KILLED, 0, victim)
        time.sleep(chance.uniform(0, 0.1))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(main.pid, signal.SIGTERM)  # the survivors, which would take seconds to notice
        main.join()


if __name__ == "__main__":
    import nvidia.dali  # noqa: F401
    import torch.utils.data  # noqa: F401

    folder, first_seed, count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    with ProcessPoolExecutor(min(count, 2 * (os.cpu_count() or 1), 16), _FORK) as pool:
        list(pool.map(kill_one, (Trial(seed, folder) for seed in range(first_seed, first_seed + count))))
