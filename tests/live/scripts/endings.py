"""Ends badly in the middle of sample 9. Usage: endings.py HOW WORKERS"""

import multiprocessing
import os
import signal
import sys
import time

from torch.utils.data import DataLoader

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14

HOW, WORKERS = sys.argv[1], int(sys.argv[2])
MAIN = os.getpid()


class Doomed:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index != 9:
            return index
        if HOW == "exception":
            raise ValueError("sample 9 is bad")
        if HOW == "_exit":
            os._exit(42)
        os.kill(os.getpid() if HOW == "worker-SIGKILL" else MAIN, signal.Signals[HOW.removeprefix("worker-")])
        if os.getpid() != MAIN:
            while os.getppid() == MAIN:
                time.sleep(0.05)
            os._exit(0)
        time.sleep(60)


for _ in DataLoader(Doomed(), 4, num_workers=WORKERS):
    pass
