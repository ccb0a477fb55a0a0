"""odd_programs.py FIRST END FOLDER: runs each seed's program in a forked process, with its output in FOLDER/SEED."""

import copy
import gc
import io
import itertools
import multiprocessing
import os
import pickle
import random
import sys
import threading
import warnings

import numpy as np
import odd_data as data
import odd_sources
import odd_timing as timing
import torch
from odd_data import SIZE
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, StackDataset, Subset, TensorDataset

import looptrace

MAPS = data.Plain, data.Drawing, data.Batched, data.Shortening, data.Threaded, data.Spanned, data.Nesting
MAPS += data.Touchy, data.Slotted
STREAMS = data.Stream, data.Overlong, data.OwnIterator
QUIRKS = (None,) * 6 + ("warns", ValueError, KeyError, StopIteration, data.Refusal)
KEYS = int, np.int32, torch.tensor, str, float, lambda n: (n, "a"), lambda n: 2**70 + n, lambda n: bytes([n]), complex
LISTS = list, tuple, np.array, torch.tensor, lambda keys: dict(enumerate(keys))


def wrapped(rng, dataset):
    keys = rng.choice(LISTS)(rng.sample(range(SIZE), SIZE))
    way = rng.choice(("subset", "subset", "subclass", "patched", "concat", "stack"))
    if way == "concat":
        return ConcatDataset([dataset, TensorDataset(torch.arange(2))])
    if way == "stack":
        return StackDataset(dataset, range(len(dataset)))
    subset = (data.Labelling if way == "subclass" else Subset)(dataset, keys)
    if way == "patched":
        subset.__getitems__ = Patch(subset)
    return subset


class Patch:
    def __init__(self, subset):
        self.subset = subset

    def __call__(self, keys):
        return [type(keys).__name__, *(self.subset[key] for key in keys)]


def loader_of(rng):
    dataset = rng.choice(STREAMS if rng.random() < 0.2 else MAPS)(rng.choice(QUIRKS))
    number, flag = rng.choice((int, np.int64)), rng.choice((bool, int, np.bool_, lambda on: "yes" * on))
    settings = {"batch_size": rng.choice((None, 1, 3, 4)), "collate_fn": rng.choice((list, list, data.drawing_collate))}
    workers = rng.choice((0, 0, 0, 1, 2))
    if not isinstance(dataset, IterableDataset):
        order = rng.choice(("plain", "shuffled", "keys", "batches"))
        for _ in range(rng.choice((0, 0, 1, 2, 3)) * (order != "keys")):
            dataset = wrapped(rng, dataset)
        if order == "shuffled":
            settings |= {"shuffle": flag(True), "generator": rng.choice((None, torch.Generator().manual_seed(1)))}
        elif order == "keys":
            settings["sampler"] = list(map(rng.choice(KEYS), range(SIZE)))
        elif order == "batches":
            listed = [rng.choice(LISTS[:4])(rng.sample(range(SIZE), rng.randint(1, 4))) for _ in range(4)]
            settings |= {
                "batch_size": 1,
                "batch_sampler": listed if workers else rng.choice((listed, data.LazyBatches())),
            }
    if workers:
        method = rng.choices(("fork", "spawn", "forkserver"), (30, 1, 1))[0]
        settings |= {"num_workers": number(workers), "multiprocessing_context": method, "timeout": 60}
        settings |= {"persistent_workers": flag(rng.random() < 0.3), "prefetch_factor": number(rng.randint(1, 3))}
        settings["worker_init_fn"] = rng.choice((None, data.reseed))
    kind = rng.choice((DataLoader, DataLoader, DataLoader, data.Repeating, data.Endless, data.Unhashable))
    return kind(dataset, pin_memory=flag(rng.random() < 0.2), **settings)


def whole(loader):
    for batch in loader:
        print(batch)


def part(loader):
    print(list(itertools.islice(loader, 2)))


def zipped(loader):
    print(list(zip(loader, DataLoader(range(9), 3, shuffle=True), strict=False)))


def going_on_after_errors(loader):
    iterator = iter(loader)
    for _ in range(6):
        try:
            print(next(iterator))
        except Exception as error:
            print(type(error), error)


def in_a_thread(loader):
    thread = threading.Thread(target=whole, args=(loader,), name="loop")
    thread.start()
    thread.join()


def watched(loader):
    whole(looptrace.watch(batch for batch in loader))


def watching_something(rng):
    """Traced, it is watched. Untraced, it is not even passed to `watch`."""
    source = getattr(odd_sources, rng.choice(odd_sources.NAMES))
    is_traced = "LOOPTRACE_CAPTURE" in os.environ
    odd_sources.use(looptrace.watch(source) if is_traced else source, rng.choices(list(odd_sources.USES), k=8))


class PicklerWithoutAddresses(pickle.Pickler):
    """A tensor's own pickle holds its storage's address in decimal, and the number of digits varies."""

    def persistent_id(self, value):
        return repr((value, vars(value))) if type(value) is torch.Tensor else None


def copied(loader):
    PicklerWithoutAddresses(pickled := io.BytesIO()).dump(loader.dataset)
    print(sorted(vars(loader)), pickled.tell())
    whole(copy.copy(loader))


def compiled(loader):
    graphs = []

    def ones():
        return torch.ones(2)

    ones = looptrace.watch(ones) if "LOOPTRACE_CAPTURE" in os.environ else ones

    @torch.compile(backend=lambda graph, _: graphs.append(graph.code) or graph.forward)
    def epoch():
        for _ in loader:
            with looptrace.span("step"):
                print(ones() * 2)

    epoch()
    print(graphs)


LOOPS = {whole: 9, part: 6, zipped: 3, going_on_after_errors: 6, in_a_thread: 3, watched: 3, copied: 3, compiled: 1}


def program(seed, path):
    timing.write_to(path)
    timing.share_a_temporary_folder()
    timing.keep_failed_epochs()
    rng = random.Random(f"program {seed}")
    for library in (random.seed, np.random.seed, torch.manual_seed):
        library(seed)
    warnings.simplefilter(rng.choice(("default", "always", "error")))
    try:
        watching_something(random.Random(f"source {seed}"))
        loader = loader_of(rng)
        for loop in rng.choices(list(LOOPS), list(LOOPS.values()), k=rng.randint(1, 3)):
            loop(loader)
            print("left running:", timing.left_running())
    finally:
        timing.wait_for_idle_workers()
        print("random state:", random.random(), np.random.rand(), torch.rand(1).item(), flush=True)
    rng.choice((int, int, sys.exit))(3)


if __name__ == "__main__":
    import torch._dynamo  # once, and not in each program that compiles

    gc.freeze()  # Collections and searches then pass over the libraries' objects, which each fork would have to copy.
    first, end, folder = sys.argv[1:]
    os.makedirs(folder)
    for seed in range(int(first), int(end)):
        path = os.path.join(folder, str(seed))
        process = multiprocessing.get_context("fork").Process(target=program, args=(seed, path), name="program")
        process.start()
        process.join()
        with open(path, "a") as file:
            for number, text in enumerate(timing.take_workers_outputs(path)):
                print(f"worker {number} wrote:", text, sep="\n", end="", file=file)
            print("exit status:", process.exitcode, file=file)
