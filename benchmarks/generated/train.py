"""train.py SEED [TRIALS]: runs the seed's program once for each trial in a JSON list, and prints what each took.

A trial maps loaders' names to changed settings. Each runs in fresh processes, forked so as to import torch only once.
"""

import json
import multiprocessing
import queue
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from data import KINDS, Indexed, Mining, Records, compute, wait
from recipes import Data, Recipe, Settings, draw
from torch.utils.data import DataLoader, WeightedRandomSampler


def dataloader(name: str, data: Data, settings: Settings, *arguments: Any) -> DataLoader:
    dataset = type(name, (KINDS.get(data.kind, Indexed),), {})(data, *arguments)
    if not settings["num_workers"]:
        settings = {"num_workers": 0}
    if data.sampler == "mining":
        return DataLoader(dataset, batch_sampler=Mining(data), **settings)
    if data.sampler == "weighted":
        weights = torch.linspace(1, 2, dataset.count)
        settings = {**settings, "sampler": WeightedRandomSampler(weights, dataset.count, replacement=False)}
    return DataLoader(dataset, data.batch_size, shuffle=data.sampler == "shuffled" or None, **settings)


class Pipeline:
    def __init__(self, name: str, data: Data, settings: Settings, *arguments: Any) -> None:
        from nvidia.dali import fn, pipeline_def

        records, depth = Records(data, *arguments), settings.pop("source_queue_depth", 1)
        side = {"number": 32, "record": 256, "image": 512}[data.payload]

        def source(info: Any) -> np.ndarray:
            if info.iteration >= data.batches:
                raise StopIteration
            return np.full((64, 64, 3), records.read(info.idx_in_epoch) % 255, np.uint8)

        @pipeline_def(batch_size=data.batch_size, device_id=None, py_start_method="fork", **settings)
        def pipeline() -> Any:
            images = fn.external_source(source, batch=False, parallel=True, layout="HWC", prefetch_queue_depth=depth)
            return fn.gaussian_blur(fn.resize(images, size=[side, side]), window_size=5)

        self.pipeline = pipeline()
        self.pipeline.build()

    def __iter__(self) -> Iterator[Any]:
        try:
            while True:
                yield self.pipeline.run()
        except StopIteration:
            self.pipeline.reset()


def in_background(batches: Iterable[Any]) -> Iterator[Any]:
    ready: queue.Queue[Any] = queue.Queue(3)

    def fill() -> None:
        for batch in batches:
            ready.put(batch)
        ready.put(None)

    threading.Thread(target=fill).start()
    while (batch := ready.get()) is not None:
        yield batch


def train(recipe: Recipe, trial: dict[str, Settings], rank: int, store: str, results: Any) -> None:
    if recipe.ranks > 1:
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=recipe.ranks)
    torch.manual_seed(recipe.seed)
    progress = multiprocessing.RawValue("d", 0)
    slowness = recipe.slow_rank if 0 < rank == recipe.ranks - 1 else 1
    loaders = {
        name: (Pipeline if data.kind == "pipeline" else dataloader)(
            name, data, {**data.settings, **trial.get(name, {})}, recipe.seed * 100 + rank, slowness, progress
        )
        for name, data in recipe.loaders.items()
    }
    validation, data = loaders.pop("Validation", ()), recipe.loaders["Training"]
    if recipe.ranks > 1:
        dist.barrier()
    began, training, steps = time.perf_counter(), 0.0, 0
    for _ in range(recipe.epochs):
        since = time.perf_counter()
        batches = zip(*loaders.values(), strict=False)
        for _ in in_background(batches) if recipe.prefetch_thread else batches:
            compute(recipe.step_cpu)
            wait(recipe.step_wait + recipe.first_step * (steps == 0))
            steps += 1
            progress.value = steps / (recipe.epochs * data.batches)
            if recipe.ranks > 1 and steps % recipe.meet_every == 0:
                dist.barrier()
        training += time.perf_counter() - since
        for _ in validation:
            wait((recipe.step_cpu + recipe.step_wait) / 3)
    results.put({"rank": rank, "seconds": time.perf_counter() - began, "rate": steps * data.batch_size / training})
    if recipe.ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


def run_trial(recipe: Recipe, trial: dict[str, Settings]) -> dict[str, float]:
    """The slowest rank's seconds, and the first rank's samples a second in training."""
    results = multiprocessing.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            multiprocessing.Process(target=train, args=(recipe, trial, rank, f"{folder}/store", results))
            for rank in range(recipe.ranks)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    if any(process.exitcode for process in ranks):
        sys.exit(f"seed {recipe.seed} failed with {trial}")
    found = sorted((results.get() for _ in ranks), key=lambda result: result["rank"])
    return {"seconds": max(result["seconds"] for result in found), "rate": found[0]["rate"]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method("fork")
    torch.set_num_threads(1)
    recipe = draw(int(sys.argv[1]))
    print(json.dumps([run_trial(recipe, trial) for trial in json.loads(sys.argv[2] if sys.argv[2:] else "[{}]")]))
