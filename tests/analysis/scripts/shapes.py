"""shapes.py NAME...: loops shaped as real training is. Each dataset's name says which loop it is in."""

import concurrent.futures
import itertools
import multiprocessing
import queue
import random
import sys
import threading
import time
import warnings

import torch
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe, Subset, TensorDataset, WeightedRandomSampler


def pause(milliseconds):
    time.sleep(milliseconds / 1000)


class Items:
    def __init__(self, count, milliseconds):
        self.count, self.milliseconds = count, milliseconds

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        pause(self.milliseconds)
        return index


def items(name, count, milliseconds):
    return type(name, (Items,), {})(count, milliseconds)


def train(batches, milliseconds):
    for _ in batches:
        pause(milliseconds)


def through_a_queue(loader):
    ready = queue.Queue(4)
    threading.Thread(target=lambda: [ready.put(batch) for batch in itertools.chain(loader, [None])]).start()
    while (batch := ready.get()) is not None:
        yield batch


def through_futures(loader):
    batches = iter(loader)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def prefetching():
    train(through_a_queue(DataLoader(items("Hidden", 80, 5), 4)), 50)
    train(through_futures(DataLoader(items("HiddenByFutures", 80, 5), 4)), 50)
    train(through_a_queue(DataLoader(items("Outrun", 80, 10), 4)), 5)
    metrics = queue.Queue()

    def train_and_log():
        for batch in DataLoader(items("TrainedOnInAThread", 80, 10), 4):
            pause(15)
            metrics.put(len(batch))
        metrics.put(None)

    threading.Thread(target=train_and_log).start()
    list(iter(metrics.get, None))


def validation_inside():
    validation = DataLoader(items("Validation", 40, 10), 4, num_workers=1)
    for step, _ in enumerate(DataLoader(items("Training", 160, 0.1), 4, num_workers=1), 1):
        pause(30)
        if step % 12 == 0:
            train(validation, 2)


def zipped():
    train(zip(*(DataLoader(items(name, 160, 10), 4, num_workers=1) for name in ("Left", "Right")), strict=True), 2)


class Shuffled(IterableDataset):
    def __iter__(self):
        buffer = []
        for index in range(320):
            pause(2)
            buffer.append(index)
            if len(buffer) == 280:
                yield buffer.pop(random.randrange(280))
        yield from buffer


class ShuffledAndLeftEarly(Shuffled):
    def __iter__(self):
        buffer = []
        for index in itertools.count():
            pause(2)
            buffer.append(index)
            if len(buffer) == 200:
                yield buffer.pop(0)


class OpensSlowly(IterableDataset):
    def __iter__(self):
        pause(500)
        for index in range(160):
            pause(2)
            yield index


def buffers():
    for stream, batches in ((Shuffled(), None), (ShuffledAndLeftEarly(), 20), (OpensSlowly(), None)):
        loader = DataLoader(stream, 8, num_workers=1)
        for _ in range(2):
            train(itertools.islice(loader, batches), 16)


def new_iterators():
    loader = DataLoader(items("Restarted", 4000, 1), 8, num_workers=2)
    began = time.perf_counter()
    for _ in range(12):
        next(iter(loader))
        pause(50)
    print(time.perf_counter() - began)
    data = items("Rebuilt", 400, 0)
    for fold in range(8):
        train(DataLoader(Subset(data, range(16 * fold, 16 * fold + 16)), 4, num_workers=2), 1)


class Weighted(Items):
    pass


class HoldsMuch(IterDataPipe):
    def __init__(self):
        self.names = [(str(number), number) for number in range(300_000)]

    def __iter__(self):
        return iter(range(40))


def once_an_epoch():
    sampler = WeightedRandomSampler(torch.ones(4_000_000), 40, replacement=False)
    for loader in (DataLoader(Weighted(0, 0), 4, sampler=sampler), DataLoader(HoldsMuch(), 4)):
        for _ in range(3):
            train(loader, 0.5)


class BatchedWithACache:
    def __init__(self):
        self.seen = {}

    def __len__(self):
        return 640

    def __getitems__(self, keys):
        self.seen[keys[0] // 160] = True
        pause(5)
        return keys


class Pictures(Items):
    def __getitem__(self, index):
        return torch.ones(3, 1500, 1500)[:, :8, :8].clone()


def small_things():
    train(DataLoader(BatchedWithACache(), 8, num_workers=1), 0)
    train(DataLoader(TensorDataset(torch.zeros(40_000, 4), torch.zeros(40_000)), 256), 0)
    train(DataLoader(Pictures(64, 0), 4, num_workers=2), 0)
    loader = DataLoader(items("OneBatch", 4, 0), 4, num_workers=1)
    for _ in range(10):
        train(loader, 0)


class Threaded(Items):
    def __getitem__(self, index):
        return (torch.ones(500, 500) @ torch.ones(500, 500)).sum()


def helper_threads():
    torch.set_num_threads(2)
    train(DataLoader(Threaded(240, 0), 4), 2)


def scanning():
    data = items("Scanned", 1000, 6)
    order = sorted(range(len(data)), key=data.__getitem__)
    train(DataLoader(data, 4, sampler=order[:80], num_workers=2), 20)


def slow_model():
    pause(5000)
    train(DataLoader(items("AfterASlowModel", 80, 1), 4, num_workers=2), 20)


def slows_past_the_budget():
    class Late(Items):
        def __getitem__(self, index):
            if index >= 2400 * 32 and index % 8 == 0:
                pause(6)
            return index

    train(DataLoader(Late(2600 * 32, 0), 32, num_workers=1, collate_fn=list), 2)


def fed_by_hand():
    import numpy as np
    from nvidia.dali import Pipeline, fn, pipeline_def

    def read():
        pause(40)
        return np.zeros((4, 8, 8, 3), np.uint8)

    @pipeline_def(batch_size=4, num_threads=1, device_id=None, prefetch_queue_depth=1)
    def flipping():
        return fn.flip(fn.external_source(name="images", layout="HWC"))

    class InIterSetup(Pipeline):
        def define_graph(self):
            return fn.flip(fn.external_source(name="images", layout="HWC"))

        def iter_setup(self):
            self.feed_input("images", read())

    def by_feed_input(pipeline):
        pipeline.feed_input("images", read())
        pipeline.run()

    by_input, by_run = flipping(), flipping()
    by_setup = InIterSetup(4, 1, None)
    for pipeline, take in (
        (by_input, by_feed_input),
        (by_run, lambda pipeline: pipeline.run(images=read())),
        (by_setup, Pipeline.run),
    ):
        pipeline.build()
        for _ in range(40):
            take(pipeline)
            pause(4)


def accelerated():
    from accelerate import Accelerator, DataLoaderConfiguration

    class Documents(IterableDataset):
        def __iter__(self):
            for number in range(256):
                pause(3)
                yield number

    for name, dispatch in (("Dispatched", None), ("Discarded", False)):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        train(accelerator.prepare(DataLoader(type(name, (Documents,), {})(), 8)), 2)
    accelerator.end_training()


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        globals()[name]()
