"""A torchdata Loader that ends in PinMemory, above the stand-in."""

import json
import time

import stand_in
import stand_in_torch

stand_in_torch.install(stand_in.Gpu())

import torch  # noqa: E402

torch.set_vital = lambda *_: None  # torchdata calls it, and torch no longer has it
from torchdata import nodes  # noqa: E402


class Large(list):
    def pin_memory(self):
        time.sleep(0.02)
        return self


def read(index):
    time.sleep(0.002)
    return index


def pinned(kind):
    samples = nodes.ParallelMapper(nodes.IterableWrapper(range(240)), read, num_workers=1)
    return nodes.PinMemory(nodes.Mapper(nodes.Batcher(samples, 4), kind))


print(json.dumps({"Large": list(nodes.Loader(pinned(Large)))}))
print(json.dumps({"list": list(nodes.Loader(pinned(list)))}))
