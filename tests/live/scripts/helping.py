"""Datasets that start threads, and one with a costly function for --detail to find."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from telling import tell
from torch.utils.data import DataLoader

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14


def read_part(found):
    found.append(threading.get_native_id())


class Reader(threading.Thread):
    def run(self):
        self.found = threading.get_native_id()


class Sixteen:
    def __len__(self):
        return 16


class Threaded(Sixteen):
    def __getitem__(self, index):
        found = []
        threads = threading.Thread(target=read_part, args=(found,), name="part reader"), Reader()
        for thread in threads:
            thread.start()
            thread.join()
        return [*found, threads[1].found]


class Pooled(Sixteen):
    pool = None

    def __getitem__(self, index):
        self.pool = self.pool or ThreadPoolExecutor(2)
        found = []
        list(self.pool.map(read_part, [found] * 2))
        return found


def costly():
    for _ in range(500_000):  # no calls, in which the thread could lose its core and so be blamed
        pass


class Costly(Sixteen):
    def __getitem__(self, index):
        costly()
        return threading.getprofile() is None


class Unbatched(Costly): ...


class Profiled(Sixteen):
    def __getitem__(self, index):
        return index


def own_profiler(*_):
    pass


if "detail" in sys.argv:
    tell(Costly=[list(batch) for batch in DataLoader(Costly(), 2, num_workers=2, collate_fn=list)])
    list(DataLoader(Unbatched(), None))
    tell(left_on=[sys.getprofile(), threading.getprofile()])
    sys.setprofile(own_profiler)
    list(DataLoader(Profiled(), 4))
    tell(kept=sys.getprofile() is own_profiler)
else:
    tell(Threaded=list(DataLoader(Threaded(), 4, num_workers=2, collate_fn=list)))
    tell(Pooled=list(DataLoader(Pooled(), 4, collate_fn=list)))
    outsider = threading.Thread(target=read_part, args=([],))
    outsider.start()
    outsider.join()
