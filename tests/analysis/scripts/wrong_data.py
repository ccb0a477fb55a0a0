"""Datasets that damage their samples, caches with no bound, views, and ranks that disagree, each with healthy twins.

A dataset's name says which it is. Each pair of ranks has processes of its own. The job ends as a failure.
"""

import contextlib
import copy
import multiprocessing
import os
import random
import sys
import tempfile
import time
import warnings
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.tensor.parallel import ColwiseParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

COUNT = 96
SECRET = "patient 4711"


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


class Alone(Dataset):
    options, epochs = (), 2

    def __init__(self):
        self.images = noise(COUNT, 3, 4)

    def __len__(self):
        return COUNT

    def step(self):
        pass

    def end_epoch(self):
        pass

    def run(self):
        loader = DataLoader(self, 4, **dict(self.options))
        for _ in range(self.epochs):
            for _ in loader:
                self.step()
            self.end_epoch()


class NormalisesInPlace(Alone):
    def __getitem__(self, index):
        image = self.images[index]  # NormalisesInPlace
        image -= 0.5
        return image


class InPersistentWorkers(NormalisesInPlace):
    options = (("num_workers", 1), ("persistent_workers", True))


class InSharedMemory(NormalisesInPlace):
    options = (("num_workers", 1),)

    def __init__(self):
        self.images = torch.from_numpy(noise(COUNT, 3, 4)).share_memory_()


class InWorkersThatStartAfresh(NormalisesInPlace):
    options = (("num_workers", 1),)


class StoresItsResultBack(Alone):
    def __init__(self):
        self.records = [{"image": torch.tensor(image), "note": SECRET} for image in noise(COUNT, 5)]

    def __getitem__(self, index):
        record = self.records[index]
        record["image"] = record["image"] * 2
        return record


class CopiesItsRecord(StoresItsResultBack):
    def __getitem__(self, index):
        record = copy.deepcopy(self.records[index])
        record["image"] *= 2
        return record


TOKENS = [[index, index + 1] for index in range(COUNT)]


class AppendsToAGlobal(Alone):
    def __getitem__(self, index):
        TOKENS[COUNT - 1 - index].append(0)
        return index


class EditsWhatItCached(Alone):
    def __init__(self):
        self.cache = {}

    def __getitem__(self, index):
        image = self.cache.setdefault(index, np.full(4, float(index)))
        image += 1
        return image


class FillsACache(EditsWhatItCached):
    def __getitem__(self, index):
        return self.cache.setdefault(index, np.full(4, float(index))) + 1


class FillsAnArray(Alone):
    def __getitem__(self, index):
        self.images[index] = index
        return self.images[index]


class FillsSharedMemory(FillsAnArray):
    options, __init__ = InSharedMemory.options, InSharedMemory.__init__


class ClipsInPlace(Alone):
    def __getitem__(self, index):
        return self.images[index].clip(0.3, 0.7, out=self.images[index])


class CountsVisits(Alone):
    def __init__(self):
        self.visits = np.zeros((COUNT, 2))

    def __getitem__(self, index):
        self.visits[index] += index
        return index


class KeepsItsLastAugmentation(StoresItsResultBack):
    def __getitem__(self, index):
        record = self.records[index]
        record["augmented"] = record["image"] + random.random()
        return record


class UsesAScratchBuffer(Alone):
    def __getitem__(self, index):
        self.images += index
        return self.images.sum()


class KeepsAPoolToMixWith(Alone):
    def __init__(self):
        self.pool = noise(20, 4)

    def __getitem__(self, index):
        self.pool[index % 20] = random.random()
        return index


class ShufflesItsCaptions(Alone):
    def __init__(self):
        self.captions = [[f"{index} {n}" for n in range(5)] for index in range(COUNT)]

    def __getitem__(self, index):
        random.shuffle(self.captions[index])
        return self.captions[index][0]


class ChangedByTheLoop(Alone):
    def __getitem__(self, index):
        self.last = index
        return self.images[index]

    def step(self):
        self.images[self.last - 3 : self.last + 1] += 1


class ReloadedForEachEpoch(NormalisesInPlace):
    def end_epoch(self):
        self.images = noise(COUNT, 3, 4) + random.random()


HANDLES = {}


class NeverCloses(Alone):
    epochs, options, limit = 1, (("num_workers", 1),), 1000

    def __len__(self):
        return 300

    def __getitem__(self, index):
        HANDLES[index] = open(__file__, "rb")  # noqa: SIM115
        if len(HANDLES) > self.limit:
            HANDLES.pop(next(iter(HANDLES))).close()
        return index


class NeverClosesInTheLoop(NeverCloses):
    options, end_epoch = (), HANDLES.clear


class ClosesItsOldest(NeverCloses):
    limit = 40


class ReturnsViews(Alone):
    epochs, options = 1, (("num_workers", 1), ("collate_fn", list))

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.zeros(40, 100_000, dtype=torch.uint8)[::40]


class ReturnsClones(ReturnsViews):
    def __getitem__(self, index):
        return super().__getitem__(index).clone()


class Ranks:
    options = ()

    def loader(self):
        return DataLoader(self, 4, **dict(self.options))

    def run(self):
        for _ in self.loader():
            dist.all_reduce(torch.ones(1))


class SameBatches(Ranks, Dataset):
    options = (("num_workers", 1),)

    def __init__(self):
        self.rows, self.password = noise(COUNT, 4), SECRET

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index], self.password


class SameSamplesAugmented(SameBatches):
    def __getitem__(self, index):
        return self.rows[index] + torch.rand(4).numpy()


class SameEpochInItsOwnOrder(SameBatches):
    options = (("shuffle", True),)


class Sampled(SameBatches):
    def loader(self):
        return DataLoader(self, 4, sampler=DistributedSampler(self))


class BuiltFromItsOwnShard(SameSamplesAugmented):
    def __init__(self):
        self.rows = noise(COUNT, 4)[dist.get_rank() :: 2]


class DrawsItsOwnSamples(SameBatches):
    def __getitem__(self, index):
        return self.rows[torch.randint(COUNT, ())]


class OnlyEvaluates(SameBatches):
    def run(self):
        for batch in self.loader():
            with torch.no_grad():
                batch[0].sum()


class KeepsItsPartOfEachBatch(SameBatches):
    def run(self):
        rank = dist.get_rank()
        for rows, _ in self.loader():
            rows[rank::2].sum()


class SharesAModel(SameBatches):
    def run(self):
        ColwiseParallel()
        super().run()


class RowParallel(torch.nn.Module):
    def forward(self, rows):
        time.sleep(0.04 * dist.get_rank())  # Stacks are only sampled, so one rank is kept inside the collective.
        dist.all_reduce(rows)


class SharesAModelByHand(SameBatches):
    def run(self):
        for rows, _ in self.loader():
            RowParallel()(rows)


class SameStream(Ranks, IterableDataset):
    def __iter__(self):
        return ({"tokens": [record, 1], "text": f"{SECRET} {record}"} for record in range(COUNT))


class ShardedStream(Ranks, IterableDataset):
    def __iter__(self):
        return iter(range(dist.get_rank(), COUNT, 2))


class DummyStream(Ranks, IterableDataset):
    def __iter__(self):
        return (torch.zeros(3) for _ in range(COUNT))


class AwaitsAStepLate(ShardedStream):
    def __iter__(self):
        for record in super().__iter__():
            time.sleep(0.03 * dist.get_rank())
            yield record

    def run(self):
        earlier = None
        for _ in self.loader():
            time.sleep(0.005)
            latest = dist.all_reduce(torch.ones(1), async_op=True)
            if earlier:
                earlier.wait()
            earlier = latest
        earlier.wait()


class StopsTogether(Ranks, IterableDataset):
    def __iter__(self):
        return iter(range(1000 * dist.get_rank(), 1000 * dist.get_rank() + (80, 40)[dist.get_rank()]))

    def run(self):
        batches = iter(self.loader())
        while True:
            dist.all_reduce(has_ended := torch.tensor(int(next(batches, None) is None)))
            if has_ended:
                break
        time.sleep(3)  # as if it saved the model


class RunsOutEarly(StopsTogether):
    def run(self):
        with contextlib.suppress(RuntimeError):
            for _ in self.loader():
                dist.all_reduce(torch.ones(1))  # RunsOutEarly
        time.sleep(4 * dist.get_rank())


def as_a_rank(kind, rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/{kind.__name__}", timedelta(seconds=60), 2, rank)
    torch.manual_seed(rank)
    kind().run()
    dist.destroy_process_group()


if __name__ == "__main__":
    multiprocessing.set_start_method("fork", force=True)
    warnings.simplefilter("ignore")
    kinds = [kind for kind in globals().values() if isinstance(kind, type) and kind.__module__ == __name__]
    with tempfile.TemporaryDirectory() as folder:
        for kind in (kind for kind in kinds if issubclass(kind, Ranks) and kind is not Ranks):
            ranks = [multiprocessing.Process(target=as_a_rank, args=(kind, rank, folder)) for rank in range(2)]
            for process in ranks:
                process.start()
            for process in ranks:
                process.join()
    for kind in (kind for kind in kinds if issubclass(kind, Alone) and kind is not Alone):
        kind().run()
    sys.exit(1)
