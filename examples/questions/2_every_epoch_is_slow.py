"""Features are read through lru_cache, yet every epoch is as slow as the first. Why?

looptrace run examples/questions/2_every_epoch_is_slow.py
"""

import time
from functools import lru_cache

import torch
from torch.utils.data import DataLoader, Dataset


@lru_cache(maxsize=100_000)
def read_features(name: str) -> torch.Tensor:
    time.sleep(0.005)  # a slow disk
    return torch.zeros(2048)


class Features(Dataset):
    def __len__(self) -> int:
        return 320

    def __getitem__(self, index: int) -> torch.Tensor:
        return read_features(f"{index}.npy")


if __name__ == "__main__":
    loader = DataLoader(Features(), batch_size=16, shuffle=True, num_workers=2)
    for _epoch in range(4):
        for _batch in loader:
            time.sleep(0.005)  # a step on the GPU
