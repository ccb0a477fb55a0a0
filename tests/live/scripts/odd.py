"""Legal programs that a tracer could easily change, chosen by the first argument."""

import copy
import functools
import pickle
import resource
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset

import looptrace


def batches(dataset, **settings):
    print(list(DataLoader(dataset, 2, collate_fn=list, **settings)))


def subsets():
    own = Subset(range(8), range(4))
    own.__getitems__ = lambda keys: [type(keys).__name__, *(100 + own[key] for key in keys)]
    batches(own)
    batches(Subset(own, [3, 1]))

    class Rotating(Subset):
        turns = 0

        @property
        def indices(self):
            self.turns += 1
            return [(self.turns + place) % 8 for place in range(4)]

        @indices.setter
        def indices(self, _):
            pass

    batches(Rotating(range(8), None))
    Subset.__getitems__ = functools.wraps(Subset.__getitem__)(lambda self, keys: [(key, self[key]) for key in keys])
    batches(Subset(Subset(range(8), [5, 6, 7]), [2, 0]))


def settings():
    warnings.simplefilter("ignore")
    batches(range(4), pin_memory="True")
    batches(range(6), num_workers=np.int64(1), persistent_workers=(True,), multiprocessing_context="fork")


def threads():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    pool = ThreadPoolExecutor(180)

    def read(index):
        time.sleep(0.001)
        with open(__file__, "rb") as file:
            time.sleep(0.2)
            return len(file.read(1))

    class Remote:
        def __len__(self):
            return 540

        def __getitems__(self, keys):
            return list(pool.map(read, keys))

    print(sum(int(batch.sum()) for batch in DataLoader(Remote(), 180)))


def at_once():
    def load(loader):
        return sum(map(len, loader))

    loaders = [DataLoader(range(20_000), 4, collate_fn=list) for _ in range(4)]
    print(*ThreadPoolExecutor(4).map(load, loaders))


def nested():
    try:
        batches(Subset(Subset(Subset({0: 0}, [1, 0]), [1, 0]), [0, 1]))
    except KeyError:
        traceback.print_exc(file=sys.stdout)


def compiled():
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph.forward

    @looptrace.span("inner")
    def double(x):
        return x * 2

    @looptrace.watch
    def noise():
        return torch.ones(4)

    def step(x):
        with looptrace.span("forward"):
            return (double(x) + noise()).sum()

    def epoch():
        total = 0
        for x in loader:
            total = total + x.sum()
        return total

    def take(batches):
        return next(batches).sum() + batches.__next__().sum()

    loader = DataLoader(torch.ones(16), 4)
    print(torch.compile(take, backend=backend)(iter(DataLoader(torch.ones(8), 4))))
    print(torch.compile(step, backend=backend, fullgraph=True)(torch.ones(4)), torch.compile(epoch, backend=backend)())
    loader = DataLoader(torch.ones(16), 4, num_workers=1, multiprocessing_context="fork")
    print(torch.compile(epoch, backend=backend)(), graphs, torch._dynamo.convert_frame.FRAME_COUNTER)


def import_nodes():
    torch.set_vital = lambda *_: None  # torchdata calls it, and torch no longer has it
    from torchdata import nodes

    return nodes


def compiled_nodes():
    nodes, graphs = import_nodes(), []

    def backend(graph, _):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    def epoch(loader):
        total = 0
        for x in loader:
            total = total + x.sum()
        return total

    def take(batches):
        return next(batches).sum() * 2

    def loader_of(count):
        return nodes.Loader(nodes.Mapper(nodes.IterableWrapper([torch.ones(2)] * count), lambda x: x.sin() + 1))

    print(torch.compile(epoch, backend=backend, fullgraph=True)(loader_of(3)), graphs)
    batches, take = iter(loader_of(5)), torch.compile(take, backend=backend)
    print([take(batches) for _ in range(5)], graphs)


class Counting:
    calls = 0

    def __call__(self, _):
        self.calls += 1
        return self.calls


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(20))


def callables():
    def look_into(iterator, owner, name):
        next(iterator)
        getattr(owner(), name).calls += 10
        found = getattr(owner(), name)
        twins = copy.deepcopy(found), pickle.loads(pickle.dumps(found))
        print(isinstance(found, Counting), [twin(0) for twin in twins], next(iterator), vars(found))

    for dataset, size in ((range(20), 2), (range(20), None), (Stream(), 2)):
        batches = iter(DataLoader(dataset, size, collate_fn=Counting()))
        look_into(batches, lambda batches=batches: batches._dataset_fetcher, "collate_fn")
    nodes = import_nodes()
    mapper = nodes.Mapper(nodes.IterableWrapper(range(20)), Counting())
    look_into(iter(nodes.Loader(mapper)), lambda: mapper._it._it, "map_fn")
    print(next(copy.deepcopy(mapper._it._it)), next(pickle.loads(pickle.dumps(mapper._it._it))))


def clients():
    loaders = [DataLoader(list(range(40)), 4, collate_fn=list) for _ in range(200)]
    together = [DataLoader(range(8), 4) for _ in range(10)]
    print(sum(1 for loader in loaders for _ in loader), len(list(zip(*together, strict=True))))


globals()[sys.argv[1]]()
