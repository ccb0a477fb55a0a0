"""torch starts its pin-memory thread only beside an accelerator, so this says that there is one.

The thread and its queues are torch's own. The batch's type does its own pinning, as torch allows.
"""

import multiprocessing
import threading

import torch
from telling import tell
from torch.utils.data import DataLoader

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14


class Batch:
    def __init__(self, items):
        self.items = items

    def pin_memory(self):
        return threading.get_native_id()


class Threaded(list): ...


class Inline(list): ...


if hasattr(torch, "accelerator"):
    torch.accelerator.is_available = lambda: True
    torch.accelerator.current_accelerator = lambda: torch.device("cpu")
    torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.set_device_index = lambda index: None
else:
    torch.cuda.is_available = lambda: True
    torch.cuda.current_device = lambda: 0

for dataset, workers in ((Threaded(range(8)), 2), (Inline(range(8)), 0)):
    loader = DataLoader(dataset, 2, num_workers=workers, pin_memory=True, collate_fn=lambda items: [Batch(items)])
    tell(**{type(dataset).__name__: [tid for (tid,) in loader]})
