"""Enough samples to thin, one of them slow."""

import time

from torch.utils.data import DataLoader


class Many:
    def __len__(self):
        return 40_000

    def __getitem__(self, index):
        if index == 13_579:
            time.sleep(0.2)
        return index


list(DataLoader(Many(), batch_size=100))
