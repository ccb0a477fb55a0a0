"""Datasets that leave their work to others, beside a thread that has nothing to do with loading."""

import multiprocessing
import queue
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from heartbeat import beat
from torch.utils.data import DataLoader, Dataset, IterableDataset

SAMPLES = 60


def on_a_thread(index):
    time.sleep(0.025)  # Threads


def in_a_process(index):
    time.sleep(0.025)  # Processes


class Threads(Dataset):
    def __init__(self, pool, work):
        self.pool, self.work = pool, work

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        self.pool.submit(self.work, index).result()
        return index


class Processes(Threads):
    pass


class Queued(IterableDataset):
    def __init__(self):
        self.queue = queue.Queue(1)
        threading.Thread(target=self.produce, daemon=True).start()

    def produce(self):
        for index in range(SAMPLES):
            time.sleep(0.025)  # Queued
            self.queue.put(index)

    def __iter__(self):
        for _ in range(SAMPLES):
            yield self.queue.get()


def train(dataset):
    for _ in DataLoader(dataset, 2):
        time.sleep(0.002)


with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as processes:
    processes.submit(int).result()
    threading.Thread(target=beat, daemon=True).start()
    train(Processes(processes, in_a_process))
with ThreadPoolExecutor(1) as threads:
    train(Threads(threads, on_a_thread))
train(Queued())
