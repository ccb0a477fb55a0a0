"""WebDataset, torchdata's StatefulDataLoader, and a helper process that loads nothing."""

import os
import subprocess
import sys
import time

import torch
import webdataset
from telling import tell
from torch.utils.data import BatchSampler, DataLoader

# torchdata 0.11 calls this, which torch 2.14 has dropped.
torch.set_vital = getattr(torch, "set_vital", lambda *_: None)
from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: E402

LINGER = "import multiprocessing, concurrent.futures.thread; print(flush=True); open('fifo').read()"
# Long enough that more workers repay their start, even on a busy machine.
LONG_SAMPLE = 0.06


class Slow:
    seconds = LONG_SAMPLE

    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return index, os.getpid()


class Resumed(Slow):
    seconds = 0.01


class Here(Slow):
    seconds = 0.01


class Sliced(list):
    def __getitem__(self, indices):
        return torch.tensor(indices)


def slowly(sample):
    time.sleep(LONG_SAMPLE)
    return sample


def pairs(loader):
    return [pair for indices, pids in loader for pair in zip(indices.tolist(), pids.tolist(), strict=True)]


def shards():
    with webdataset.ShardWriter("shard-%d.tar", maxcount=30, verbose=0) as writer:
        for number in range(60):
            writer.write({"__key__": str(number), "cls": number})
    stream = webdataset.WebDataset("shard-{0..1}.tar", shardshuffle=False).decode().to_tuple("cls").map(slowly)
    loader = webdataset.WebLoader(stream.batched(4), batch_size=None, num_workers=2)
    tell(WebDataset=[len(labels) for (labels,) in loader])
    list(DataLoader(Sliced(range(10)), None, sampler=BatchSampler(range(10), 4, drop_last=False)))


def stateful():
    loader = StatefulDataLoader(Slow(), 4, num_workers=2, persistent_workers=True)
    loader.state_dict()  # as a trainer does before the first epoch
    tell(Slow=[pairs(loader), pairs(loader)], Here=[pairs(StatefulDataLoader(Here(), 4))])

    loader = StatefulDataLoader(Resumed(), 4, num_workers=1)
    iterator = iter(loader)
    first = pairs([next(iterator), next(iterator)])
    state = loader.state_dict()
    del iterator
    loader.load_state_dict(state)
    tell(Resumed=[first, pairs(loader)])


shards()
stateful()
os.mkfifo("fifo")
for code in (LINGER, "import torch.utils.data"):
    helper = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    helper.stdout.readline()
    tell(**{"lingering" if code is LINGER else "importing": helper.pid})
