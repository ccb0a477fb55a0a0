"""Jobs on DALI. The causes hold on a machine with two cores."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn

from programs.registry import Program, jpeg, train, wait

BATCH = 12


def run(graph: Callable[[], Any], batches: int, step: Callable[[int], object] = int, **settings: Any) -> float:
    with Pipeline(batch_size=BATCH, device_id=None, **settings) as pipeline:
        pipeline.set_outputs(graph())
    pipeline.build()
    return train([(pipeline.run()[0] for _ in range(batches))], step)


def encoded(side: int) -> np.ndarray:
    return np.frombuffer(jpeg(side), np.uint8)


def remote(milliseconds: float) -> Callable[[Any], np.ndarray]:
    def read(info: Any) -> np.ndarray:
        wait(milliseconds, info.idx_in_epoch)
        return encoded(64)

    return read


@Program("dali-operators", {"num_threads": 1}, {"num_threads": [2, 4], "prefetch_queue_depth": [4]})
def blurred_files(**settings: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "photo.jpg").write_bytes(jpeg(320))

        def graph() -> Any:
            files, _ = fn.readers.file(file_root=folder, files=["photo.jpg"] * 24)
            return fn.gaussian_blur(fn.decoders.image(files), sigma=2)

        return run(graph, 60, lambda _: wait(5), **settings)


@Program("dali-operators", {"num_threads": 2, "py_num_workers": 3}, {"num_threads": [1, 4], "py_num_workers": [1]})
def rotated_photos(**settings: Any) -> float:
    def graph() -> Any:
        files = fn.external_source(lambda _: encoded(400), batch=False, parallel=True)
        return fn.rotate(fn.decoders.image(files), angle=10)

    return run(graph, 60, **settings)


@Program("consumer-bound", {"num_threads": 2, "py_num_workers": 2}, {"py_num_workers": [1, 4]})
def slow_model_on_dali(**settings: Any) -> float:
    source = remote(2.5)
    return run(lambda: fn.external_source(source, batch=False, parallel=True), 70, lambda _: wait(28), **settings)


@Program("too-few-workers", {"num_threads": 1, "py_num_workers": 2}, {"py_num_workers": [1, 3, 6, 12]})
def remote_jpegs(**settings: Any) -> float:
    def graph() -> Any:
        return fn.decoders.image(fn.external_source(remote(5), batch=False, parallel=True, prefetch_queue_depth=2))

    return run(graph, 60, lambda _: wait(8), **settings)


@Program("serial-source", {"num_threads": 1, "py_num_workers": 4}, {"num_threads": [3]})
def forgot_parallel(**settings: Any) -> float:
    return run(lambda: fn.decoders.image(fn.external_source(remote(2), batch=False)), 60, lambda _: wait(6), **settings)


@Program("idle-workers", {"num_threads": 1, "py_num_workers": 3}, {"py_num_workers": [1, 6]})
def database_cursor(**settings: Any) -> float:
    def rows() -> Iterator[list[np.ndarray]]:
        for page in range(10**6):
            wait(22, page)
            yield [encoded(96)] * BATCH

    return run(lambda: fn.decoders.image(fn.external_source(rows, parallel=True)), 80, lambda _: wait(4), **settings)


@Program(
    "shallow-prefetch",
    {"num_threads": 1, "py_num_workers": 6, "source_queue_depth": 2},
    {"source_queue_depth": [1, 4, 8], "py_num_workers": [2]},
)
def whole_batches(source_queue_depth: int, **settings: Any) -> float:
    def read(number: int) -> list[np.ndarray]:
        wait(40, number, 0.2)
        return [encoded(64)] * BATCH

    return run(lambda: fn.external_source(read, parallel=True, prefetch_queue_depth=source_queue_depth), 90, **settings)


@Program("shallow-prefetch", {"num_threads": 2, "prefetch_queue_depth": 1}, {"prefetch_queue_depth": [2, 4]})
def no_queue(**settings: Any) -> float:
    def graph() -> Any:
        return fn.decoders.image(fn.external_source(lambda: [encoded(640)] * BATCH))

    return run(graph, 60, lambda _: wait(16), **settings)
