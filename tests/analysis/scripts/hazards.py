"""One loader for each hazard, and for each of its healthy twins. A dataset's name says which it is."""

import collections
import functools
import multiprocessing
import os
import random
import tempfile
import warnings
import zipfile

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, RandomSampler, get_worker_info


class Items(Dataset):
    options = ()

    def __len__(self):
        return 64

    def set_epoch(self, epoch):
        pass

    def sampler(self):
        return None

    def train(self, loader, epoch):
        for _ in loader:
            pass


class Stream(IterableDataset):
    options = ()
    set_epoch, sampler, train = Items.set_epoch, Items.sampler, Items.train

    def own(self, records):
        worker = get_worker_info()
        return list(records)[worker.id :: worker.num_workers]


class Persistent(Items):
    options = (("persistent_workers", True),)


@functools.lru_cache(maxsize=1000)
def square(index):
    return index * index


@functools.lru_cache(maxsize=2)
def cube(index):
    return index**3


class LostLruCache(Items):
    def __getitem__(self, index):
        return square(index)


class LostDictCache(Items):
    def __init__(self):
        self.seen = {}

    def __getitem__(self, index):
        return self._cached(index)

    def _cached(self, index):
        return self.seen.setdefault(index, -index)


class LostSlotCache(Items):
    def __init__(self):
        self.slots = [None] * len(self)

    def __getitem__(self, index):
        self.slots[index] = index
        return index


class KeptCache(Persistent, LostLruCache):
    pass


class CacheFilledBeforehand(LostDictCache):
    def __init__(self):
        self.seen = dict.fromkeys(range(64), 0)


class CacheTooSmallToMatter(Items):
    def __getitem__(self, index):
        return cube(index)


class GrowingLog(Items):
    def __init__(self):
        self.log = []

    def __getitem__(self, index):
        self.log.append(index)
        return index


class Tally(Items):
    def __init__(self):
        self.visits = collections.Counter()

    def __getitem__(self, index):
        self.visits[index] += 1
        return index


class Unsharded(Stream):
    def __iter__(self):
        return ({"x": torch.full((3, 50, 50), record), "name": f"{record}.jpg"} for record in range(64))


class UnshardedAndShuffled(Stream):
    def __iter__(self):
        return iter(np.random.permutation(200))


class ShardedWithConstantLabels(Stream):
    def __iter__(self):
        return ((np.full(5, record), 1) for record in self.own(range(64)))


class ShardedWithFewValues(Stream):
    def __iter__(self):
        return (record // 2 % 5 for record in self.own(range(128)))


class ShardedZeros(Stream):
    def __iter__(self):
        return (torch.zeros(3) for _ in self.own(range(64)))


class ShuffledAlikeThenSharded(Stream):
    def __init__(self):
        self.rng = random.Random(0)

    def __iter__(self):
        yield from self.own(self.rng.sample(range(128), 128))


class BufferShuffledAlikeThenSharded(ShuffledAlikeThenSharded):
    def __iter__(self):
        worker, left = get_worker_info(), list(range(128))
        for position in range(128):
            record = left.pop(self.rng.randrange(len(left)))
            if position % worker.num_workers == worker.id:
                yield record


class CopiedGenerator(Items):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __getitem__(self, index):
        return self.rng.random(1 + index % 7).sum()


class Jitter:
    def __init__(self):
        self.source = random.Random(1)

    def __call__(self, index):
        return sum(self.source.random() for _ in range(20 * index))


class CopiedInsideATransform(Items):
    def __init__(self):
        self.transforms = [Jitter()]

    def __getitem__(self, index):
        return float(self.transforms[0](index))


NOISE = torch.Generator().manual_seed(3)


class CopiedGlobal(Items):
    def __getitem__(self, index):
        return torch.rand(2, generator=NOISE)


class GlobalsSeededByTorch(Items):
    def __getitem__(self, index):
        return np.random.rand() + random.random() + torch.rand(()).item()


class SameSeedInEveryWorker(GlobalsSeededByTorch):
    options = (("worker_init_fn", lambda worker_id: np.random.seed(7)),)


def reseed(worker_id):
    get_worker_info().dataset.rng = np.random.default_rng(worker_id)


class ReseededPerWorker(CopiedGenerator):
    options = (("worker_init_fn", reseed),)


class ReseededOnFirstUse(Items):
    def __init__(self):
        self.rng, self.is_seeded = np.random.RandomState(0), False

    def __getitem__(self, index):
        if not self.is_seeded:
            self.is_seeded = True
            self.rng.seed(get_worker_info().seed % 2**32)
        return self.rng.rand()


class ReseededPerSample(Items):
    def __init__(self):
        self.rng = random.Random(0)

    def __getitem__(self, index):
        self.rng.seed(index)
        return self.rng.random()


class GeneratorNeverUsed(CopiedGenerator):
    def __getitem__(self, index):
        return index


class EpochInNewWorkers(Items):
    def __init__(self):
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        return index + self.epoch


class FrozenEpoch(Persistent, EpochInNewWorkers):
    pass


class SharedEpoch(Persistent):
    def __init__(self):
        self.epoch = multiprocessing.Value("i", 0)

    def set_epoch(self, epoch):
        self.epoch.value = epoch

    def __getitem__(self, index):
        return index + self.epoch.value


class EpochThatLoadingIgnores(FrozenEpoch):
    def __getitem__(self, index):
        return index


class FrozenBehindAProperty(FrozenEpoch):
    @property
    def offset(self):
        return self.epoch

    def __getitem__(self, index):
        return index + self.offset


class WorkersCountForThemselves(Persistent):
    def __init__(self):
        self.loaded = 0

    def __getitem__(self, index):
        self.loaded += 1
        return index


class Touchy(Items):
    """Looking at it must run none of its code."""

    class Cache(dict):
        def __len__(self):
            raise SystemExit("a container's method ran")

        __iter__ = items = values = __len__

    def __init__(self):
        self.cache = self.Cache(a=1)
        self.cycle = [self]

    @property
    def rng(self):
        raise SystemExit("a property ran")

    def __getitem__(self, index):
        return self.rng if index < 0 else index


class SeeksInAnInheritedFile(Items):
    def __init__(self):
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.file.write(bytes(6400))

    def __getitem__(self, index):
        self.file.seek(100 * index)
        return len(self.file.read(100))


class ReadsAnInheritedZip(Items):
    def __init__(self):
        with zipfile.ZipFile(file := tempfile.TemporaryFile(), "w") as archive:
            for index in range(64):
                archive.writestr(str(index), bytes(20_000))
        self.archive = zipfile.ZipFile(file)

    def __getitem__(self, index):
        try:
            return len(self.archive.read(str(index)))
        except Exception:  # the very fault
            return 0


class ReadsByOffset(SeeksInAnInheritedFile):
    def __getitem__(self, index):
        return len(os.pread(self.file.fileno(), 100, 100 * index))


class SeeksUnderALock(SeeksInAnInheritedFile):
    lock = multiprocessing.Lock()

    def __getitem__(self, index):
        with self.lock:
            return super().__getitem__(index)


class ReopensInEachWorker(SeeksInAnInheritedFile):
    def __getitem__(self, index):
        if isinstance(self.file.name, int):
            self.file = open(__file__, "rb", buffering=0)  # noqa: SIM115
        return super().__getitem__(index)


class WritesToAnInheritedLog(SeeksInAnInheritedFile):
    def __getitem__(self, index):
        return self.file.write(b"loaded")


class NeverSetsItsEpoch(Items):
    def sampler(self):
        return DistributedSampler(self, 2, 0)

    def __getitem__(self, index):
        return index


class SetsItsEpoch(NeverSetsItsEpoch):
    def train(self, loader, epoch):
        loader.sampler.set_epoch(epoch)
        list(loader)


class DoesNotShuffle(NeverSetsItsEpoch):
    def sampler(self):
        return DistributedSampler(self, 2, 0, shuffle=False)


class OnlyEvaluates(NeverSetsItsEpoch):
    train = torch.no_grad()(Items.train)


class SortedOnce(NeverSetsItsEpoch):
    def sampler(self):
        return sorted(range(64), key=lambda index: index * 37 % 64)


class ReseedsItsSampler(NeverSetsItsEpoch):
    def sampler(self):
        return RandomSampler(self, generator=torch.Generator())

    def train(self, loader, epoch):
        loader.sampler.generator.manual_seed(0)
        list(loader)


class KeptByTheLoop(Items):
    def __len__(self):
        return 280

    def __getitem__(self, index):
        return torch.zeros(100_000), index

    def train(self, loader, epoch):
        return [images for images, _ in loader]


class LetGoByTheLoop(KeptByTheLoop):
    train = Items.train


class OnlyLabelsAreKept(KeptByTheLoop):
    def train(self, loader, epoch):
        return [labels for _, labels in loader]


class HeldToAccumulateGradients(KeptByTheLoop):
    def train(self, loader, epoch):
        held = []
        for batch in loader:
            held = [*held[: len(held) % 40], batch]


if __name__ == "__main__":
    multiprocessing.set_start_method("fork", force=True)  # no longer the default in Python 3.14
    warnings.simplefilter("ignore")
    for kind in [kind for kind in globals().values() if isinstance(kind, type) and kind.__module__ == __name__]:
        if issubclass(kind, Items | Stream) and kind not in (Items, Stream, Persistent):
            dataset = kind()
            loader = DataLoader(dataset, 4, sampler=dataset.sampler(), num_workers=2, **dict(kind.options))
            for epoch in range(2):
                dataset.set_epoch(epoch)
                dataset.train(loader, epoch)
