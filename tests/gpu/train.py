"""Trains through scenarios, and prints a line of JSON with the truth of each loop. It needs only torch.

Usage: train.py real:ROWS_A_SECOND|stand-in WORD...

A word is NAME for a scenario, NAME:WORKERS for it with other workers, or NAME:profiled to have its kernels timed. The
words `calibrate` and `capture` run the functions of those names. `break` and `rmm` give the stand-in a fault, or an
allocator that counts nothing. The variables WORLD_SIZE and PROCESSES give a scenario's ranks. BATCHES cuts it short.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import stand_in
import stand_in_torch
from scenarios import BATCH_SIZE, PROFILED, SCENARIOS

RANK, PROCESSES = int(os.environ.get("RANK", 0)), int(os.environ.get("PROCESSES", 1))

if PROCESSES > 1 and "RANK" not in os.environ:
    with tempfile.TemporaryDirectory() as folder:
        shared = os.environ | {"MEETING_PLACE": os.path.join(folder, "meetings")}
        ranks = [subprocess.Popen(sys.orig_argv, env=shared | {"RANK": str(rank)}) for rank in range(PROCESSES)]
        sys.exit(any([rank.wait() for rank in ranks]))  # noqa: C419 (each is waited for)

warnings.simplefilter("ignore")
if IS_STAND_IN := sys.argv[1] == "stand-in":
    peers = stand_in.Peers(PROCESSES, os.environ["MEETING_PLACE"]) if PROCESSES > 1 else None
    stand_in_torch.install(GPU := stand_in.Gpu(drift=(80e-6, -60e-6)[RANK], peers=peers, rank=RANK))

import torch  # noqa: E402
import trainers  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402


class Records:
    def __init__(self, batches, seconds=0.0, values=256, computing=0.0):
        self.batches, self.seconds, self.values, self.computing = batches, seconds, values, computing

    def __len__(self):
        return BATCH_SIZE * self.batches

    def __getitem__(self, index):
        until = time.thread_time() + self.computing * self.seconds
        while time.thread_time() < until:
            sum(range(5000))
        time.sleep((1 - self.computing) * self.seconds)
        return torch.full((self.values,), float(index))


def loader_of(title, scenario, workers, batches):
    seconds = scenario.loading / 1e3 / BATCH_SIZE / (1 if RANK == PROCESSES - 1 else 10)
    computing = 0.5 * (scenario.computes and len(os.sched_getaffinity(0)) >= scenario.workers)
    dataset = type(title, (Records,), {})(batches, seconds, scenario.values_a_sample, computing)
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, pin_memory=scenario.pins, **options)


def in_background(batches):
    ready = queue.Queue(2)
    threading.Thread(target=lambda: [*map(ready.put, batches), ready.put(None)]).start()
    while (batch := ready.get()) is not None:
        yield batch


class Loop:
    """One scenario's way of training, which it keeps from one loader to the next."""

    def __init__(self, trainer, scenario):
        self.trainer, self.scenario, self.seconds = trainer, scenario, scenario.device / 1e3
        self.stream = self.graph = None
        if scenario.style in ("side stream", "own stream", "graph"):
            self.stream = torch.cuda.Stream(trainer.index)
            self.stream.wait_stream(torch.cuda.current_stream(trainer.index))
        if scenario.style == "compiled":
            trainer.forward = torch.compile(trainer.model, **trainer.compile_options)

    def run(self, loader, waits, marking=contextlib.nullcontext):
        """Returns a checksum of the batches in their order, and the last loss."""

        def waited(call):
            with marking():
                began = time.monotonic()
                result = call()
                waits.append((began, time.monotonic()))
            return result

        is_threaded = self.scenario.style == "prefetching thread"
        batches, checksum, loss = waited(lambda: in_background(loader) if is_threaded else iter(loader)), 0, None
        for number in range(len(loader) + 1):
            with self.under_the_stream_if("side stream"):
                if (batch := waited(lambda: next(batches, None))) is None:
                    break
                checksum = zlib.crc32(repr(batch[:, 0].tolist()).encode(), checksum)
                inputs = self.trainer.to_device(batch)
            every = self.scenario.reads_loss_every
            loss = self.step(inputs, number, reads_loss=bool(every) and (number + 1) % every == 0)
        self.trainer.finish()
        return checksum, loss.item()

    def under_the_stream_if(self, *styles):
        return torch.cuda.stream(self.stream if self.scenario.style in styles else None)

    def step(self, inputs, number, reads_loss):
        trainer, style, ours = self.trainer, self.scenario.style, torch.cuda.current_stream(self.trainer.index)
        if style == "side stream":
            ours.wait_stream(self.stream)
            trainer.keep_for(inputs, ours)
        elif style == "graph" and (self.graph or number == 3):
            return self.replay(inputs, reads_loss)
        elif style == "compiled" and hasattr(torch.compiler, "cudagraph_mark_step_begin"):
            torch.compiler.cudagraph_mark_step_begin()
        if is_apart := style in ("own stream", "graph"):  # a graph's warm-up must be on a side stream
            self.stream.wait_stream(ours)
            trainer.keep_for(inputs, self.stream)
        with torch.cuda.stream(self.stream if is_apart else None):
            loss = trainer.backward(inputs, self.seconds)
            if reads_loss:
                trainer.read(loss)
            trainer.update(self.seconds)
        return loss

    def replay(self, inputs, reads_loss):
        if self.graph is None:
            self.graph, self.inputs = torch.cuda.CUDAGraph(), inputs.clone()
            self.trainer.optimizer.zero_grad()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.trainer.backward(self.inputs, self.seconds)
                self.trainer.update(self.seconds)
        self.inputs.copy_(inputs)
        self.graph.replay()
        if reads_loss:
            self.trainer.read(self.loss)
        return self.loss


def train(trainer, loops, word):
    name, _, how = word.partition(":")
    scenario, waits, kernels = SCENARIOS[name], [], []
    if name not in loops:  # a loader of its own takes the loop through start-up, compiling and capturing
        trainer.forward = trainer.forward if PROCESSES > 1 else trainer.model
        loops[name] = Loop(trainer, scenario)
        loops[name].run(loader_of(f"{name}WarmUp", scenario._replace(loading=0), 0, 8), [])
    workers = int(how) if how.isdecimal() else scenario.workers
    batches = int(os.environ.get("BATCHES", scenario.batches))
    loader = loader_of(name + PROFILED * (how == "profiled"), scenario, workers, batches)
    unprofiled = contextlib.nullcontext(contextlib.nullcontext)
    with trainer.profiling(waits, kernels) if how == "profiled" else unprofiled as marking:
        checksum, loss = loops[name].run(loader, waits, marking)
        seconds = time.monotonic() - waits[0][0]
    truth = {"rate": len(loader.dataset) / seconds, "checksum": checksum, "loss": loss}
    tell(word, truth | {"waits": waits, "kernels": kernels})


def capture(trainer):
    """Takes batches in the middle of captures, begun in each way that torch has. Any that breaks raises."""
    batches = iter(DataLoader(type("Captured", (Records,), {})(40), BATCH_SIZE))
    stream, count, taken = torch.cuda.Stream(trainer.index), torch.zeros(1, device=trainer.device), []

    def on_this_thread():
        taken.append(next(batches))

    def on_another_thread():  # where the current stream shows nothing of the capture
        helper.submit(on_this_thread).result()

    helper = ThreadPoolExecutor(1)
    on_another_thread()
    ways = [(torch.cuda.CUDAGraph, on_this_thread), (torch.cuda.CUDAGraph, on_another_thread)]
    if accelerator_graph := getattr(getattr(torch, "accelerator", None), "Graph", None):
        ways += [(accelerator_graph, on_this_thread), (accelerator_graph, on_another_thread)]
    for graph_type, take in [*ways, (torch._C._CUDAGraph, on_this_thread)]:
        for _ in range(4):  # this leaves events that have yet to be read
            trainer.backward(trainer.to_device(next(batches)), 0.005)
        trainer.finish()
        graph = graph_type()
        is_bare = graph_type is torch._C._CUDAGraph  # as from C++, where no Python of torch's runs
        with torch.cuda.stream(stream):
            graph.capture_begin(**{"pool": None, "capture_error_mode": "global"} if is_bare else {})
            count += 1
            take()
            graph.capture_end()
    trainer.finish()
    tell("capture", {"captures": len(ways) + 1, "taken": len(taken)})


def tell(word, truth):
    """Of ranks, which share their output, only the last speaks."""
    if RANK == PROCESSES - 1:
        print(json.dumps({word: truth}), flush=True)


def main():
    if IS_STAND_IN:
        list(DataLoader(range(4)))  # a loader that runs before the job has started CUDA must not start it
        assert not torch.cuda.is_initialized()
        stand_in_torch.start(GPU)
        trainer = trainers.OnTheStandIn(GPU, stand_in.IN_USE, PROCESSES)
    else:
        trainer = trainers.OnARealGpu(float(sys.argv[1].partition(":")[2]), RANK, PROCESSES)
    loops = {}
    for word in sys.argv[2:]:
        if word == "break":
            GPU.is_broken = True
        elif word == "rmm":
            GPU.allocator = "pluggable"
            GPU.contexts.add(0)  # as pinning memory does
        elif word == "calibrate":
            about = {"name": torch.cuda.get_device_properties(0).name, "count": torch.cuda.device_count()}
            tell(word, about | {"torch": torch.__version__, "rows_a_second": trainer.calibrate()})
        elif word == "capture":
            capture(trainer)
        else:
            train(trainer, loops, word)
    assert not (IS_STAND_IN and GPU.faults), GPU.faults
    tell("end", {"events": GPU.events_made} if IS_STAND_IN else {})
    if PROCESSES > 1 and not IS_STAND_IN:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
