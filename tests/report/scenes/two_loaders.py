"""A slow training loader and a quick one with awkward names, the user's spans, and torch's profiler beside them."""

import time

import torch
from torch.utils.data import DataLoader

import looptrace

MARKUP = "<img src=x onerror=console.error(1)></script><!--%{y}"


class Slow:
    def __len__(self):
        return 48

    def __getitem__(self, index):
        time.sleep(0.3 if index == 37 else 0.01)
        return index


def dataset_named(name):
    return type(name, (), {"__getitem__": lambda self, key: 0})()


def straddling(batches):
    """Each span begins in one step and ends in the next."""
    for _ in batches:
        with looptrace.span(MARKUP):
            yield
            next(batches, None)


train = DataLoader(Slow(), batch_size=4, num_workers=2, multiprocessing_context="fork")
validation = DataLoader(dataset_named(MARKUP), batch_size=2, sampler=[f"{MARKUP}/cat{n}.jpg" for n in range(8)])
hashed = DataLoader(dataset_named("Hashed"), sampler=[2**62 + 1, -5])

for _ in train:
    time.sleep(0.002)
for _ in straddling(iter(validation)):
    time.sleep(0.01)
list(hashed)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    weight = torch.ones(4, requires_grad=True)
    for batch in train:
        with looptrace.span("ours"), torch.profiler.record_function("theirs"):
            (weight * batch).sum().backward()
            time.sleep(0.002)
profile.export_chrome_trace("torch.json.gz")
