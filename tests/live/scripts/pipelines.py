"""DALI pipelines with every kind of Python source and every way of driving them.

Each sample is [position, pid, thread id, worker id], as the call that made it saw them.
"""

import contextlib
import sys

import numpy as np
from nvidia.dali import Pipeline, fn, pipeline_def
from telling import tell

import looptrace

BATCH, BATCHES = 4, 3


def witness(position):
    me = looptrace.whoami()
    return np.array([position, me.pid, me.tid, -1 if me.worker_id is None else me.worker_id])


def batch_number(number):
    return [witness(number * BATCH + offset) for offset in range(BATCH)]


class PerSample:
    def __call__(self, info):
        if info.iteration >= BATCHES:
            raise StopIteration
        return witness(info.idx_in_epoch)


class PerBatch:
    def __call__(self, iteration):
        if iteration >= BATCHES:
            raise StopIteration
        return batch_number(iteration)


class Iterable:
    def __iter__(self):
        return map(batch_number, range(BATCHES))


def forked_generator():
    yield from map(batch_number, range(BATCHES))


def spawned_generator():
    yield from forked_generator()


class ForkedSample(PerSample): ...


class SpawnedSample(PerSample): ...


class SerialSample(PerSample): ...


class Scheduled(PerSample): ...


class ForkedBatch(PerBatch): ...


class SpawnedBatch(PerBatch): ...


class SerialBatch(PerBatch): ...


class ForkedIterable(Iterable): ...


class SpawnedIterable(Iterable): ...


class SerialIterable(Iterable): ...


def build(source, start_method=None):
    pipeline = Pipeline(BATCH, 1, None, py_num_workers=2, py_start_method=start_method or "fork")
    options = {"batch": not isinstance(source, PerSample), "parallel": start_method is not None}
    if not isinstance(source, PerSample | PerBatch):
        options["cycle"] = "raise"
    with pipeline:
        pipeline.set_outputs(fn.external_source(source, **options))
    return getattr(source, "__name__", type(source).__name__), pipeline


def epoch(pipeline, step):
    batches = []
    with contextlib.suppress(StopIteration):
        while True:
            batches.append(step(pipeline))
    pipeline.reset()
    return batches


def by_run(pipeline):
    return pipeline.run()[0].as_array().tolist()


def by_schedule(pipeline):
    pipeline.schedule_run()
    batch = pipeline.share_outputs()[0].as_array().tolist()
    pipeline.release_outputs()
    return batch


def report(sample):
    return np.array([looptrace.whoami().tid, looptrace.whoami().role == "dali-operator"])


@pipeline_def(batch_size=BATCH, num_threads=1, device_id=None, prefetch_queue_depth=1)
def with_python_function():
    return fn.python_function(fn.random.uniform(), function=report, name="python")


def main():
    pipelines = [
        build(source, "fork") for source in (ForkedSample(), ForkedBatch(), ForkedIterable(), forked_generator)
    ]
    for _, pipeline in pipelines:
        pipeline.start_py_workers()  # as DALI asks: every fork comes before any build
    for source in (SpawnedSample(), SpawnedBatch(), SpawnedIterable(), spawned_generator):
        pipelines.append(build(source, "spawn"))
    pipelines += map(build, (SerialSample(), SerialBatch(), SerialIterable(), Scheduled()))
    for name, pipeline in pipelines:
        step = by_schedule if name == "Scheduled" else by_run
        tell(**{name: [epoch(pipeline, step) for _ in range(2)]})
    tell(python_function=by_run(with_python_function()), has_torch="torch" in sys.modules)


if __name__ == "__main__":
    with looptrace.trace("run") if "block" in sys.argv else contextlib.nullcontext():
        main()
