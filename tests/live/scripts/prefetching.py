"""A loader behind a thread, in each of many ways. Every loop tells the wait that it measured itself, and `metrics()`'s.

Usage: prefetching.py [WAY...]
"""

import asyncio
import collections
import concurrent.futures
import multiprocessing
import multiprocessing.pool
import os
import queue
import sys
import threading
import time

import numpy as np
from telling import tell

import looptrace

BATCHES = 40
PACES = {"slow": (0.04, 0.006), "fast": (0.02, 0.04)}  # seconds to load a batch, and to train on it


def start(work):
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


def through(put, get, batches):
    def produce():
        for batch in batches:
            put(batch)
        put(None)

    start(produce)
    while (batch := get()) is not None:
        yield batch


def one_ahead(submit, result, batches):
    pending = submit(next, batches, None)
    while (batch := result(pending)) is not None:
        pending = submit(next, batches, None)
        yield batch


def Queue(batches):
    channel = queue.Queue(2)
    return through(lambda batch: channel.put(batch), lambda: channel.get(), batches)


def BoundMethods(batches):
    channel = queue.Queue(2)
    return through(channel.put, channel.get, batches)


def PolledQueue(batches):
    channel = queue.Queue(2)

    def get():
        while channel.empty():
            time.sleep(0.001)
        return channel.get()

    return through(lambda batch: channel.put(batch), get, batches)


def SimpleQueue(batches):
    channel = queue.SimpleQueue()
    return through(channel.put, channel.get, batches)


def Pipe(batches):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    return through(sender.send, receiver.recv, batches)


def Semaphores(batches):
    ready, free, full = collections.deque(), threading.Semaphore(2), threading.Semaphore(0)

    def put(batch):
        free.acquire()
        ready.append(batch)
        full.release()

    def get():
        full.acquire()
        free.release()
        return ready.popleft()

    return through(put, get, batches)


def PolledList(batches):
    ready = []

    def put(batch):
        while len(ready) > 2:
            time.sleep(0.002)
        ready.append(batch)

    def get():
        while not ready:
            time.sleep(0.002)
        return ready.pop(0)

    return through(put, get, batches)


def Transforming(batches):
    """The thread does a part of the loading itself."""
    channel = queue.SimpleQueue()
    return through(lambda batch: time.sleep(0.01) or channel.put(batch), channel.get, batches)


def TwoStages(batches):
    return Queue(batch + 1 for batch in Queue(batches))


def Future(batches):
    return one_ahead(concurrent.futures.ThreadPoolExecutor(1).submit, lambda future: future.result(), batches)


def AwaitedFuture(batches):
    submit = concurrent.futures.ThreadPoolExecutor(1).submit
    return one_ahead(submit, lambda future: concurrent.futures.wait([future]) and future.result(), batches)


def ThreadPool(batches):
    pool = multiprocessing.pool.ThreadPool(1)
    return one_ahead(lambda work, *arguments: pool.apply_async(work, arguments), lambda job: job.get(), batches)


def Asyncio(batches):
    loop = asyncio.new_event_loop()
    return one_ahead(lambda *work: loop.run_in_executor(None, *work), loop.run_until_complete, batches)


def Logging(batches):
    """Nothing is prefetched: the thread that trains hands its loss to a slow logger."""
    losses = queue.Queue()
    start(lambda: [time.sleep(0.04) for _ in iter(losses.get, None)])
    for batch in batches:
        yield batch
        losses.put(0.5)
    losses.put(None)


def Reporting(batches):
    """As under Ray Train: the thread that trains reports each step to the main thread, which is busy with them."""
    for batch in batches:
        yield batch
        REPORTS.put({"loss": 0.5})


REPORTS = queue.Queue()
WAYS = Queue, BoundMethods, PolledQueue, SimpleQueue, Pipe, Semaphores, PolledList, Transforming, TwoStages
WAYS += Future, AwaitedFuture, ThreadPool, Asyncio, Logging, Reporting


def train(way, pace):
    loading, step = PACES[pace]

    def load(_):
        for _ in range(BATCHES):
            time.sleep(loading)
            yield np.zeros((4, 2))

    loader = looptrace.watch(type(name := f"{way.__name__}_{pace}", (), {"__iter__": load})())
    began, stepping = time.monotonic(), 0
    for _ in way(iter(loader)):
        stepping -= time.monotonic()
        time.sleep(step)
        stepping += time.monotonic()
    truth = 1 - stepping / (time.monotonic() - began)
    tell(**{name: {"truth": truth, "metrics": looptrace.metrics()["looptrace/wait_fraction"]}})


def train_off_the_main_thread(way, pace):
    thread = start(lambda: train(way, pace))
    while thread.is_alive():
        try:
            REPORTS.get(timeout=0.5)
            time.sleep(0.005)
        except queue.Empty:
            pass


for way in (way for way in WAYS if way.__name__ in sys.argv or len(sys.argv) == 1):
    for pace in PACES:
        if os.fork() == 0:
            (train_off_the_main_thread if way in (Logging, Reporting) else train)(way, pace)
            os._exit(0)
    for _ in PACES:
        os.wait()
