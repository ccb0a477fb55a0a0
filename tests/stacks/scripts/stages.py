"""A loader with a line of its own in every stage. Each is long once, so that even a slow pace of sampling sees it."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from torch.utils.data import DataLoader


def helper(index):
    time.sleep(1.5 if index == 30 else 0.02)  # helper


class Data:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        secret = "a value that must stay out of the capture"
        time.sleep(0.005)  # sample
        if index == 17:
            time.sleep(1)  # rare
        with ThreadPoolExecutor(1) as pool:
            pool.submit(helper, index).result()  # delegates
        return len(secret)


def collate(samples):
    time.sleep(0.25)  # collate
    return samples


def prepare(_):
    time.sleep(0.8)  # init


class Order:
    def __iter__(self):
        for index in range(40):
            time.sleep(0.8 if index == 20 else 0.02)  # sampler
            yield index


def validate():
    for _ in DataLoader(range(4)):
        time.sleep(0.001)
    time.sleep(0.2)  # step


if __name__ == "__main__":
    time.sleep(0.8)  # setup
    workers = {"num_workers": 2, "multiprocessing_context": sys.argv[1]} if sys.argv[1] != "none" else {}
    for _ in DataLoader(Data(), 4, sampler=Order(), collate_fn=collate, worker_init_fn=prepare, **workers):
        validate()
