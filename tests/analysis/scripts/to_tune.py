"""Loaders that sleep, in the way that the first argument names."""

import os
import random
import sys
import time

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

case = sys.argv[1]
offset = random.random() if case == "unseeded" else 0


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
        return index + offset + (has_more_workers and case == "labels-by-worker")


class Augmented(IterableDataset):
    """No two workers' samples are the same, even where they are made from the same records."""

    def __iter__(self):
        return (time.sleep(0.01) or index + random.random() for index in self.indices())

    def indices(self):
        return range(160)


class Sharded(Augmented):
    def indices(self):
        return range(get_worker_info().id, 160, get_worker_info().num_workers)


if case == "resumes" and os.path.exists("runs.txt"):
    sys.exit()
if case == "broken":
    sys.exit(3)
with open("runs.txt", "a") as runs:
    print(os.getpid(), file=runs)
dataset = {"whole-stream": Augmented, "sharded-stream": Sharded}.get(case, Remote)()
for _ in DataLoader(dataset, 4, num_workers=1, multiprocessing_context="fork"):
    time.sleep(0.03 if case == "keeps-up" else 0.005)
