"""Loaders that sleep, in the way that the first argument names."""

import os
import sys
import time

from torch.utils.data import DataLoader, get_worker_info

case = sys.argv[1]


class Remote:
    def __len__(self):
        return 160

    def __getitem__(self, index):
        has_more_workers = get_worker_info().num_workers > 1
        if has_more_workers and case == "crashes":
            raise MemoryError("one was enough")
        if has_more_workers and case == "hangs":
            open("hanging", "w").close()
            time.sleep(600)
        time.sleep(0.0002 if case == "keeps-up" else 0.01)
        return index


if case == "broken":
    sys.exit(3)
with open("runs.txt", "a") as runs:
    print(os.getpid(), file=runs)
for _ in DataLoader(Remote(), 4, num_workers=1, multiprocessing_context="fork"):
    time.sleep(0.03 if case == "keeps-up" else 0.005)
