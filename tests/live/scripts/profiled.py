"""A loop under torch.profiler. Prints what the profiler counted."""

import collections
import multiprocessing

import torch
from telling import tell
from torch.utils.data import DataLoader

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14


class Profiled:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.ones(4, 4)


with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    for workers in (0, 1):
        for batch in DataLoader(Profiled(), 4, num_workers=workers):
            torch.bmm(batch, batch)
names = [event.name for event in profile.events()]
tell(counts=collections.Counter(name for name in names if name.endswith(("bmm", "ones", "stack", "__next__"))))
tell(cuda=torch.cuda.is_initialized())
with open("/proc/self/maps") as maps:
    tell(has_nvml="libnvidia-ml" in maps.read())
