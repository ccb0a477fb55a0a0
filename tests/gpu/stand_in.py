"""A stand-in for a GPU: a thread that works through a queue of kernels, behind the parts of torch.cuda that we call.

It is strict where CUDA is: whatever would start a context, break a capture or fail after a fork is a fault.
"""

import contextlib
import os
import queue
import threading
import time
import types

import torch

UUIDS = ("7f0000000002-0", "7f0000000000-0")  # as the stand-in for NVML has them, in another order
IN_USE = 1  # and the current device is never set, as in many a script


class Device:
    def __init__(self):
        self.faults, self.kernels, self.events_made = [], [], 0
        self.is_started = self.is_capturing = self.is_broken = False
        self._work, self._pid = queue.SimpleQueue(), os.getpid()
        self._install()

    def start(self):
        self.is_started = True
        threading.Thread(target=self._run, daemon=True).start()

    def launch(self, seconds):
        self.enqueue(lambda began: self._kernel(began, seconds))

    def enqueue(self, work):
        self._work.put((time.monotonic(), work))

    def synchronize(self):
        """It spins, as CUDA does."""
        done = []
        self.enqueue(lambda began: done.append(began) or began)
        while not done:
            os.sched_yield()

    @contextlib.contextmanager
    def capture(self):
        graph = torch.cuda.CUDAGraph.__new__(torch.cuda.CUDAGraph)
        graph.capture_begin()
        yield
        graph.capture_end_pre()

    def _kernel(self, began, seconds):
        time.sleep(max(0, began + seconds - time.monotonic()))
        self.kernels.append((began, began + seconds))
        return began + seconds

    def _run(self):
        """Its clock is exact, however late this thread is."""
        free_at = 0.0
        while True:
            launched, work = self._work.get()
            free_at = work(max(free_at, launched))

    def _check(self, call, index=IN_USE):
        reasons = {
            "before the job started CUDA": not self.is_started,
            "on a device with no context": index != IN_USE,
            "during a capture": self.is_capturing,
        }
        self.faults += [f"{call} {reason}" for reason, applies in reasons.items() if applies]
        if self.is_broken:
            raise RuntimeError("CUDA error: unknown error")

    def _install(self):
        device, cuda = self, torch.cuda

        class Event:
            def __init__(self, enable_timing):
                device.events_made += 1
                self.time = None

            def record(self, stream):
                device._check("record", stream.index)
                self.time = None
                device.enqueue(lambda began: setattr(self, "time", began) or began)

            def query(self):
                device._check("query")
                return self.time is not None

            def elapsed_time(self, later):
                device._check("elapsed_time")
                return 1e3 * (later.time - self.time)

            def __del__(self):
                if os.getpid() != device._pid:
                    os.write(2, b"an event was destroyed in a forked process\n")

        def stream(index):
            self._check("current_stream", index)
            return types.SimpleNamespace(index=index)

        def capturing(is_capturing):
            return lambda *_, **__: setattr(self, "is_capturing", is_capturing)

        cuda.Event, cuda.current_stream, cuda.device_count = Event, stream, lambda: len(UUIDS)
        cuda.is_initialized = lambda: self.is_started and os.getpid() == self._pid
        cuda.memory_allocated = lambda index: self._check("memory_allocated", index) or 1024
        cuda.get_device_properties = lambda index: types.SimpleNamespace(uuid=UUIDS[index])
        cuda.synchronize = lambda *_: self.faults.append("synchronize")
        torch._C._cuda_hasPrimaryContext = lambda index: self.is_started and index == IN_USE
        torch._C._cuda_getCurrentRawStream = lambda index: 0
        torch._C._CUDAGraph.capture_begin = capturing(True)  # beneath torch's CUDAGraph, which looptrace watches
        torch._C._CUDAGraph.capture_end_pre = capturing(False)
