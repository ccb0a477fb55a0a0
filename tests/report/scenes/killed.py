"""The process is killed in the middle of sample 5."""

import os
import signal

from torch.utils.data import DataLoader


class Fatal:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        return index


list(DataLoader(Fatal(), batch_size=2))
