"""resumable.py NAME...: loaders that keep a state, from litdata and torchdata. Each says who loaded what it got."""

import atexit
import os
import sys
import threading
import time

import litdata
import torch
from telling import tell
from torchdata.stateful_dataloader import StatefulDataLoader

ROWS = 880 if "--endless" in sys.argv else 44


def label(row):
    time.sleep(0.04)  # labels a row
    return torch.tensor([row, threading.get_native_id()])


def chunks(kind=litdata.StreamingDataset):
    if not os.path.exists("chunks"):
        os.mkdir("chunks")
        cache = litdata.streaming.Cache("chunks", chunk_size=ROWS // 4)
        for row in range(ROWS):
            cache[row] = row
        cache.done()
        cache.merge()
    return kind("chunks", transform=label, shuffle=True)


class Forked(litdata.StreamingDataset):
    pass


class Threaded(litdata.StreamingDataset):
    pass


class Resumed(litdata.StreamingDataset):
    pass


class Sent(litdata.StreamingDataset):
    pass


class Documents(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return (torch.tensor([row, os.getpid()]) for row in range(worker.id, ROWS, worker.num_workers))

    def state_dict(self):
        time.sleep(0.1)  # saves the state
        return {"buffer": os.urandom(1_000_000)}

    def load_state_dict(self, state):
        pass


def resumed():
    first = litdata.StreamingDataLoader(chunks(), batch_size=4, num_workers=2, backend="thread")
    next(iter(first))
    loader = litdata.StreamingDataLoader(chunks(Resumed), batch_size=4, num_workers=2, backend="thread")
    loader.load_state_dict(first.state_dict())
    return loader


def leave_promptly(_worker):
    """litdata takes a worker to have crashed if it needs over 3 s to exit, as one may on a busy machine."""
    atexit.register(os._exit, 0)


def streaming(kind, **options):
    return litdata.StreamingDataLoader(chunks(kind), batch_size=4, **{"num_workers": 2, **options})


LOADERS = {
    "Forked": lambda: streaming(Forked, num_workers=int(os.environ.get("WORKERS", 1))),
    "Threaded": lambda: streaming(Threaded, backend="thread", persistent_workers=True),
    "StreamingDataset": lambda: streaming(litdata.StreamingDataset, backend="thread"),  # which has a quicker path
    "Resumed": resumed,
    "Sent": lambda: streaming(Sent, ipc_backend="iceoryx2", worker_init_fn=leave_promptly),
    "Documents": lambda: StatefulDataLoader(Documents(), 4, num_workers=2, persistent_workers=True),  # the loader
}

if __name__ == "__main__":
    while "--endless" in sys.argv:
        for _ in LOADERS[sys.argv[1]]():
            print("training", flush=True)
    for name in sys.argv[1:]:
        loader = LOADERS[name]()
        tell(**{name: [[batch.tolist() for batch in loader] for _ in range(2)]})
        if name == "Forked":
            tell(made=[len(loader), loader.dataset.num_workers, loader.collate_fn.shm_coalesce])
