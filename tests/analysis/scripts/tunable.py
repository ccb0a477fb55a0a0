"""A DataLoader or a DALI pipeline with settings that are written into the script."""

import json
import multiprocessing
import os
import sys
import time

import numpy as np

multiprocessing.set_start_method("fork", force=True)  # no longer the default in Python 3.14


def read(index):
    time.sleep(0.004)
    return np.zeros(4, np.float32)


def dataloaders():
    from torch.utils.data import DataLoader, Dataset, get_worker_info

    class Train(Dataset):
        def __len__(self):
            return 96

        def __getitem__(self, index):
            workers = get_worker_info().num_workers if get_worker_info() else 0
            if workers == 3:
                raise MemoryError("three is too many")
            return read(index), workers

    class Held(Train):
        def __len__(self):
            return 8

    options = {"prefetch_factor": 3, "persistent_workers": True, "multiprocessing_context": "fork", "timeout": 60}
    loaders = DataLoader(Train(), 4, num_workers=1, **options), DataLoader(Held(), 4)
    print(json.dumps([max(int(workers[0]) for _, workers in loader) for loader in loaders]))


def pipeline():
    from nvidia.dali import Pipeline, fn

    rng = np.random.default_rng(0)
    with Pipeline(8, num_threads=1, device_id=None, py_num_workers=1) as pipe:
        pipe.set_outputs(fn.external_source(lambda info: read(info) + rng.random(), batch=False, parallel=True))
    for _ in range(30):
        pipe.run()
    print(json.dumps([pipe.num_threads, len(pipe._py_pool.pids())]))


class Pids:
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return np.full(100_000, os.getpid())


def describe(batches):
    """The type of a batch, and whether another process made it."""
    batch, *_ = batches
    print(json.dumps([type(batch).__name__, bool(batch.flat[0] != os.getpid())]))


def stateful():
    import torch

    torch.set_vital = getattr(torch, "set_vital", lambda *_: None)  # torchdata 0.11 calls it
    from torchdata.stateful_dataloader import StatefulDataLoader

    describe(StatefulDataLoader(Pids(), 4, collate_fn=np.stack))


def grains():
    import grain

    sampler = grain.samplers.IndexSampler(16, grain.sharding.NoSharding(), num_epochs=1)
    describe(
        grain.DataLoader(data_source=Pids(), sampler=sampler, operations=[grain.transforms.Batch(4)], worker_count=1)
    )


if __name__ == "__main__":
    {"torch": dataloaders, "dali": pipeline, "torchdata": stateful, "grain": grains}[sys.argv[1]]()
