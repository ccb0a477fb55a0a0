"""Loaders whose settings change between epochs. Usage: changing.py torch|grain|nodes"""

import sys
import time


def read(index):
    time.sleep(0.001)
    return index


class Numbers:
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return read(index)


def with_torch():
    from torch.utils.data import DataLoader

    def loader_of(title, **settings):
        return DataLoader(type(title, (Numbers,), {})(), 4, **settings)

    loader = loader_of("Workers", num_workers=1, multiprocessing_context="fork")
    for loader.num_workers, loader.prefetch_factor in ((1, 2), (2, 2), (1, 2), (2, 3)):
        list(loader)
    loader = loader_of("Persistent", num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    for loader.num_workers in (1, 2):
        list(loader)
    loader = loader_of("Growing")
    for loader.batch_sampler.batch_size in range(1, 21):
        list(loader)


def with_grain():
    import grain

    options = grain.ReadOptions(1, 8)
    dataset = grain.MapDataset.range(24).map(read).to_iter_dataset(options).batch(4)
    for options.num_threads in (1, 2, 1):
        list(dataset)


def with_nodes():
    import torch

    torch.set_vital = lambda *_: None  # torchdata calls it, and torch no longer has it
    from torchdata import nodes

    prefetcher = nodes.Prefetcher(nodes.Batcher(nodes.Mapper(nodes.IterableWrapper(range(24)), read), 4), 1)
    loader = nodes.Loader(prefetcher)
    for prefetcher.prefetch_factor in (1, 2, 1):
        list(loader)


if __name__ == "__main__":
    {"torch": with_torch, "grain": with_grain, "nodes": with_nodes}[sys.argv[1]]()
