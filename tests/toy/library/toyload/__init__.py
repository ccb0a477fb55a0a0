"""A small loader library that knows nothing of looptrace. Its plug-in is in ../../plugin."""

import itertools
from collections import deque
from concurrent.futures import ThreadPoolExecutor


class Loader:
    """Yields a dataset's samples in order, in lists. `workers` threads load up to `queue_depth` samples ahead."""

    def __init__(self, dataset, batch_size=1, workers=1, queue_depth=32):
        self.dataset, self.batch_size, self.workers, self.queue_depth = dataset, batch_size, workers, queue_depth

    def __iter__(self):
        return Epoch(self)

    def load(self, index):
        return self.dataset[index]


class Epoch:
    def __init__(self, loader):
        self._batch_size, self._pool = loader.batch_size, ThreadPoolExecutor(loader.workers, "toyload")
        self._requests = map(self._pool.submit, itertools.repeat(loader.load), range(len(loader.dataset)))
        self._queue = deque(itertools.islice(self._requests, loader.queue_depth))

    def __iter__(self):
        return self

    def __next__(self):
        batch = []
        while self._queue and len(batch) < self._batch_size:
            batch.append(self._queue.popleft().result())
            self._queue.extend(itertools.islice(self._requests, 1))
        if not batch:
            self._pool.shutdown()
            raise StopIteration
        return batch
