"""Functions that return iterables, and functions that pools of threads call. Each gives 24 batches of 4 rows."""

import collections
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.pool import ThreadPool

import numpy as np

BATCHES = 24


def read(index):
    time.sleep(0.04)  # reads
    return np.full((4, 2), index)


class Epoch:
    def __iter__(self):
        return map(read, range(BATCHES))


def an_iterator():
    return map(read, range(BATCHES))


def an_iterable():
    return Epoch()


def a_pair(index):
    batch = read(index)
    return (part for part in (batch, batch[:, 0]))


def mapped(index):
    return read(index)


def completed(index):
    return read(index)


def pooled(index):
    return read(index)


def queued(index):
    return read(index)


def unfollowed(index):
    return read(index)


def train(batches):
    total = 0
    for batch in batches:
        total += int(batch.sum())
        time.sleep(0.004)
    print(total)


def by_two_threads(load, put):
    def work(first):
        for index in range(first, BATCHES, 2):
            put(load(index))

    for first in (0, 1):
        threading.Thread(target=work, args=(first,)).start()


def when_there(ready):
    while not ready:
        time.sleep(0.001)
    return ready.popleft()


train(an_iterator())
train(an_iterable())
train(next(a_pair(index)) for index in range(BATCHES))
with ThreadPoolExecutor(2) as pool:
    train(pool.map(mapped, range(BATCHES)))
    train(future.result() for future in as_completed([pool.submit(completed, index) for index in range(BATCHES)]))
with ThreadPool(2) as pool:
    train(pool.imap(pooled, range(BATCHES)))
by_two_threads(queued, (channel := queue.Queue(4)).put)
train(channel.get() for _ in range(BATCHES))
by_two_threads(unfollowed, (ready := collections.deque()).append)
train(when_there(ready) for _ in range(BATCHES))
