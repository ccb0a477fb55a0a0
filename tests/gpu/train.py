"""Trains on a real GPU, or on the stand-in for one. Prints each loop's rate and the GPU's idle time for data.

That truth comes from the times of the kernels: by torch.profiler, or by the stand-in's own log.
Usage: train.py real|stand-in SCENARIO...
"""

import contextlib
import json
import queue
import sys
import threading
import time
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

BATCH_SIZE, BATCHES = 4, 60


class Scenario(NamedTuple):
    """Times are milliseconds a batch."""

    workers: int
    loading: float
    device: float
    reads_loss: bool = False
    prefetches: bool = False


SCENARIOS = {
    "LoadingBound": Scenario(1, 60, 15, reads_loss=True),
    "DeviceBound": Scenario(2, 10, 30, reads_loss=True),
    "HiddenByTheQueue": Scenario(0, 24, 32),
    "PartlyHidden": Scenario(0, 40, 20),
    "Prefetched": Scenario(0, 40, 20, prefetches=True),
}


class Records:
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return BATCH_SIZE * BATCHES

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return np.full(256, index, np.float32)


class RealGpu:
    def __init__(self):
        self.model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-6)
        self.rows, batch = 8192, torch.zeros(BATCH_SIZE, 256)
        for _ in range(3):  # the last round is warm
            began = time.monotonic()
            for _ in range(5):
                self.step(batch, None, reads_loss=True)
            self.rows_a_second = 5 * self.rows / (time.monotonic() - began)

    def step(self, batch, seconds, reads_loss):
        rows = round(seconds * self.rows_a_second) if seconds else self.rows
        inputs = batch.cuda(non_blocking=True).mean().expand(rows, 2048) / 1e3
        loss = self.model(inputs).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        if reads_loss:
            loss.item()
        self.optimizer.step()

    def finish(self):
        torch.cuda.synchronize()

    def waiting(self):
        return torch.profiler.record_function("wait")

    @contextlib.contextmanager
    def logging(self, kernels, waits):
        with torch.profiler.profile(activities=list(torch.profiler.supported_activities())) as profile:
            yield
        for event in profile.events():
            times = event.time_range.start / 1e6, event.time_range.end / 1e6
            if event.device_type == torch.autograd.DeviceType.CUDA:
                kernels += [times] * (event.name != "wait")
            elif event.name == "wait":
                waits.append(times)

    def capture_around(self, function):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            function()
            total = self.model[0].bias.detach().abs().sum()
        graph.replay()
        assert total.item() > 0


class StandInGpu:
    def __init__(self):
        from stand_in import Device

        self.device = Device()
        list(DataLoader(range(4)))  # a loader that runs before the job has started CUDA must not start it
        self.device.start()
        self.steps = 0

    def step(self, batch, seconds, reads_loss):
        self.steps += 1
        self.device.launch(0.8 * seconds)
        if reads_loss or self.steps % 8 == 0:  # CUDA's queue is not endless
            self.device.synchronize()
        self.device.launch(0.2 * seconds)

    def finish(self):
        self.device.synchronize()

    @contextlib.contextmanager
    def waiting(self):
        began = time.monotonic()
        yield
        self.waits.append((began, time.monotonic()))

    @contextlib.contextmanager
    def logging(self, kernels, waits):
        self.device.kernels, self.waits = kernels, waits
        yield

    def capture_around(self, function):
        with self.device.capture():
            function()


def in_background(batches):
    ready = queue.Queue(2)
    threading.Thread(target=lambda: [*map(ready.put, batches), ready.put(None)]).start()
    while (batch := ready.get()) is not None:
        yield batch


def train(gpu, name):
    scenario, kernels, waits = SCENARIOS[name], [], []
    dataset = type(name, (Records,), {})(scenario.loading / 1e3 / BATCH_SIZE)
    options = {"num_workers": scenario.workers, "pin_memory": isinstance(gpu, RealGpu)}
    loader = DataLoader(dataset, BATCH_SIZE, multiprocessing_context="fork" if scenario.workers else None, **options)
    with gpu.logging(kernels, waits):
        began = time.monotonic()
        with gpu.waiting():
            batches = in_background(loader) if scenario.prefetches else iter(loader)
        while True:
            with gpu.waiting():
                batch = next(batches, None)
            if batch is None:
                break
            gpu.step(batch, scenario.device / 1e3, scenario.reads_loss)
        seconds = time.monotonic() - began
        gpu.finish()
    start, end = np.array(kernels).T
    idle = sum(until - since - (end.clip(since, until) - start.clip(since, until)).sum() for since, until in waits)
    print(json.dumps({name: {"idle": idle / seconds, "rate": len(dataset) / seconds}}))


def capture(gpu):
    batches = iter(DataLoader(type("Captured", (Records,), {})(0), BATCH_SIZE))
    for number in range(12):
        if number == 5:
            gpu.capture_around(lambda: next(batches))
        elif number == 8 and isinstance(gpu, StandInGpu):  # from another thread, where the current stream shows nothing
            gpu.capture_around(
                lambda: (thread := threading.Thread(target=next, args=(batches,))).start() or thread.join()
            )
        gpu.step(next(batches), 0.005, reads_loss=False)
    gpu.finish()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gpu = RealGpu() if sys.argv[1] == "real" else StandInGpu()
    for name in sys.argv[2:]:
        if name == "break":
            gpu.device.is_broken = True
        elif name == "capture":
            capture(gpu)
        else:
            train(gpu, name)
    if isinstance(gpu, StandInGpu):
        print(json.dumps({"faults": gpu.device.faults, "events": gpu.device.events_made}))
