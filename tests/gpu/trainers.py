"""A small model in training, on a real GPU or on the stand-in. Both run the same torch code wherever they can."""

import contextlib
import json
import os
import tempfile
import time
import types

import torch
from kernel_times import kernels_in


class Trainer:
    """A step's cost on the GPU is set by how many rows go through the model."""

    def __init__(self, device, width, gpu_index):
        self.device, self.width, self.index = device, width, gpu_index
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4))).to(device)
        self.forward = self.model
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3)

    def to_device(self, batch):
        return batch.to(self.device, non_blocking=True)

    def keep_for(self, inputs, stream):
        inputs.record_stream(stream)

    def backward(self, inputs, seconds):
        self.optimizer.zero_grad()
        rows = (inputs.mean() / 1e3).expand(self.rows_for(seconds), self.width).contiguous()
        loss = self.forward(rows).square().mean()
        loss.backward()
        return loss.detach()

    def update(self, seconds):
        self.optimizer.step()

    def read(self, loss):
        return loss.item()

    def finish(self):
        torch.cuda.synchronize(self.index)

    @contextlib.contextmanager
    def profiling(self, waits, kernels):
        """Adds each kernel's start and end by the clock of `waits`, and whether it copied from the host."""
        with torch.profiler.profile(activities=self.activities) as profile:
            yield lambda: torch.profiler.record_function("wait")
        with tempfile.TemporaryDirectory() as folder:
            profile.export_chrome_trace(path := os.path.join(folder, "trace.json"))
            with open(path) as file:
                kernels += kernels_in(json.load(file)["traceEvents"], waits)


class OnARealGpu(Trainer):
    activities = (torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA)
    compile_options = types.MappingProxyType({"mode": "reduce-overhead"})  # which captures graphs as it goes

    def __init__(self, rows_a_second, rank, processes):
        torch.cuda.set_device(rank)
        super().__init__(torch.device("cuda", rank), 2048, rank)
        self._rows_a_second = rows_a_second
        if processes > 1:
            meeting_place = f"file://{os.environ['MEETING_PLACE']}"
            torch.distributed.init_process_group("nccl", meeting_place, world_size=processes, rank=rank)
            self.forward = torch.nn.parallel.DistributedDataParallel(self.model, [rank])

    def rows_for(self, seconds):
        return 128 * max(1, round(seconds * self._rows_a_second / 128))

    def calibrate(self):
        """Returns the rows a second. Every run is given the same figure, so that all do the same work."""
        inputs = torch.zeros(1, device=self.device)
        for _ in range(4):  # each round corrects the last, which also brought the GPU up to speed
            began = time.monotonic()
            for _ in range(10):
                self.backward(inputs, 0.02)
                self.update(0.02)
            self.finish()
            self._rows_a_second = 10 * self.rows_for(0.02) / (time.monotonic() - began)
        return self._rows_a_second


class OnTheStandIn(Trainer):
    activities = (torch.profiler.ProfilerActivity.CPU,)
    compile_options = types.MappingProxyType({"backend": "eager"})  # any other needs a C++ compiler

    def __init__(self, gpu, gpu_index, processes):
        torch.set_num_threads(1)
        super().__init__(torch.device("cpu"), 8, gpu_index)
        self.gpu, self._has_peers = gpu, processes > 1

    def rows_for(self, seconds):
        return 2

    def calibrate(self):
        return 0

    def to_device(self, batch):
        self.gpu.current.copy()
        return batch[:, :8].clone()

    def keep_for(self, inputs, stream):
        pass

    def backward(self, inputs, seconds):
        loss = super().backward(inputs, seconds)
        self.gpu.current.launch(0.9 * seconds)
        if self._has_peers:
            self.gpu.current.all_reduce()
        return loss

    def update(self, seconds):
        super().update(seconds)
        self.gpu.current.launch(0.1 * seconds, kernels=2)

    def read(self, loss):
        self.gpu.current.synchronize()
        return loss.item()

    @contextlib.contextmanager
    def profiling(self, waits, kernels):
        earlier = len(self.gpu.kernels)
        with super().profiling(waits, kernels) as marking:
            yield marking
        kernels += self.gpu.kernels[earlier:]
