"""Jobs that end badly, chosen by the first argument."""

import os
import resource
import signal
import sys

import torch
from torch.utils.data import DataLoader, Dataset


class Doomed(Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        if index == 45 and sys.argv[1] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.zeros(3_000_000 if index == 45 else 1)


if __name__ == "__main__":
    if sys.argv[1] == "descriptors":
        resource.setrlimit(resource.RLIMIT_NOFILE, (120, 120))
    kept = list(DataLoader(Doomed(), 1, num_workers=2))
