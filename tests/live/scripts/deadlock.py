"""A worker is forked while the main process holds a lock, and waits for it for ever at sample 41."""

import threading
import time

from torch.utils.data import DataLoader

lock = threading.Lock()


def read_index():
    with lock:  # never released in the worker
        pass


class Locked:
    def __len__(self):
        return 400

    def __getitem__(self, index):
        if index == 41:
            read_index()
        time.sleep(0.002)
        return index


with lock:
    batches = iter(DataLoader(Locked(), 4, num_workers=2, multiprocessing_context="fork"))
for _ in batches:
    pass
