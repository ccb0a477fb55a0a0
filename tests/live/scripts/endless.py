"""A loop that only a signal ends. Usage: endless.py [stubborn]"""

import itertools
import multiprocessing
import signal
import sys
import time

from telling import tell
from torch.utils.data import DataLoader, IterableDataset

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14


class Endless(IterableDataset):
    def __iter__(self):
        return itertools.count()


if "stubborn" in sys.argv:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: print(signal.Signals(number).name, flush=True))

steps = 0
try:
    for _ in DataLoader(Endless(), 4, num_workers=0 if "stubborn" in sys.argv else 2):
        steps += 1
        time.sleep(0.02)
    tell(ended_normally=True)
finally:
    tell(steps=steps)
