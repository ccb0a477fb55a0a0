"""The main process sticks in a sample."""

import time

from torch.utils.data import DataLoader


class Stuck:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        time.sleep(600)  # stuck


list(DataLoader(Stuck()))
