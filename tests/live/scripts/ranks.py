"""Two ranks over gloo, of which rank 1 has the slow loader. Usage: ranks.py [spawn | block]"""

import contextlib
import os
import sys
import time

import torch
from telling import tell
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

import looptrace


class Uneven:
    def __init__(self, rank):
        self.delay = 0.02 * rank

    def __len__(self):
        return 160

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.ones(2)


def train(rank=None):
    if rank is None:
        distributed.init_process_group("gloo")
    else:
        distributed.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
    rank = distributed.get_rank()
    with looptrace.trace("run") if "block" in sys.argv else contextlib.nullcontext():
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        dataset = Uneven(rank)
        options = {"sampler": DistributedSampler(dataset), "multiprocessing_context": "fork"}
        for batch in DataLoader(dataset, 4, num_workers=1, **options):
            model(batch).sum().backward()
    tell(**{f"rank {rank}": [looptrace.whoami().rank, os.getpid()]})
    distributed.destroy_process_group()


if __name__ == "__main__":
    if "spawn" in sys.argv:
        torch.multiprocessing.spawn(train, nprocs=2)
    else:
        train()
