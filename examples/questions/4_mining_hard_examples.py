"""A sampler mines with the current model. Does the loader run ahead? Do workers share a batch?
May __getitem__ start threads of its own?

looptrace run examples/questions/4_mining_hard_examples.py
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch.utils.data import DataLoader, Dataset

FEATURES = torch.randn(2000, 64)


@cache
def readers() -> ThreadPoolExecutor:
    """Made on first use, so that each worker has its own: threads do not survive a fork."""
    return ThreadPoolExecutor(3)


def read(index: int) -> torch.Tensor:
    time.sleep(0.004)
    return FEATURES[index % len(FEATURES)]


class Triplets(Dataset):
    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.stack(list(readers().map(read, (index, index + 1, index + 2))))


class HardExamples:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model

    def __iter__(self) -> Iterator[list[int]]:
        for _ in range(100):
            yield self.model(FEATURES).flatten().topk(8).indices.tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in DataLoader(Triplets(), batch_sampler=HardExamples(model), num_workers=2):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
