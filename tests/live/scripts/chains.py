"""Grain and torchdata.nodes. Usage: chains.py grain|nodes"""

import sys
import time
import traceback

import numpy as np
from telling import tell


def read(index):
    time.sleep(0.004)
    if index < 0:
        raise KeyError(index)
    return np.full(2, index)


def parse(index):
    end = time.thread_time() + 0.003
    while time.thread_time() < end:
        sum(range(1000))
    return index


def consume(name, loader, epochs=1):
    """A loader whose costly line is to be named needs a few seconds, to get enough stacks."""
    batches = []
    for _ in range(epochs):
        for batch in loader:
            batches.append(np.asarray(batch).tolist())
            time.sleep(0.002)
    tell(**{name: batches})


def with_grain():
    import grain

    def threads(count):
        return grain.ReadOptions(count, 32)

    numbers = grain.MapDataset.range(96).shuffle(seed=1)
    consume("threads", numbers.repeat(6).map(read).to_iter_dataset(threads(2)).batch(4), epochs=2)
    consume("gil", numbers.repeat(6).map(parse).to_iter_dataset(threads(4)).batch(8))
    consume("inline", numbers.map(read).to_iter_dataset(threads(0)).batch(4))
    in_workers = numbers.map(read).to_iter_dataset(threads(1)).batch(4).mp_prefetch(grain.MultiprocessingOptions(2))
    consume("processes", in_workers)
    sampler = grain.samplers.IndexSampler(48, grain.sharding.NoSharding(), num_epochs=1)
    loader = grain.DataLoader(data_source=list(range(48)), sampler=sampler, operations=[grain.transforms.Batch(6)])
    consume("loader", loader)
    try:
        list(grain.MapDataset.source([1, -1]).map(read).to_iter_dataset(threads(1)))
    except KeyError:
        tell(error=traceback.format_exc())


def with_nodes():
    import torch

    torch.set_vital = lambda *_: None  # torchdata calls it, and torch no longer has it
    from torchdata import nodes

    def mapped(function, count, **options):
        return nodes.ParallelMapper(nodes.IterableWrapper(range(count)), function, **options)

    two_stages = nodes.ParallelMapper(mapped(abs, 576, num_workers=3), read, num_workers=2)
    consume("threads", nodes.Loader(nodes.Batcher(two_stages, 4)), epochs=2)
    consume("gil", nodes.Loader(nodes.Batcher(mapped(parse, 576, num_workers=4), 8)))
    consume("inline", nodes.Loader(nodes.Prefetcher(nodes.Batcher(mapped(read, 96, num_workers=0), 4), 2)))
    in_workers = mapped(read, 96, num_workers=2, method="process", multiprocessing_context="fork")
    consume("processes", nodes.Loader(nodes.Batcher(in_workers, 4)))
    try:
        list(nodes.Loader(nodes.Mapper(nodes.IterableWrapper([1, -1]), read)))
    except KeyError:
        tell(error=traceback.format_exc())


if __name__ == "__main__":
    {"grain": with_grain, "nodes": with_nodes}[sys.argv[1]]()
