"""The workers that a StreamingDataLoader runs itself: threads, or processes that send through iceoryx2.

They get no tasks and use none of torch's fetchers. Each loads a batch, collates it, hands it over and starts again,
and the loop takes from them in turn. So the batches are numbered here as torch would have numbered their tasks.
"""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from looptrace.libraries.pytorch.probe import iteration as dataloaders
from looptrace.libraries.pytorch.probe.fetching import FetchTimer
from looptrace.libraries.pytorch.probe.state import Iteration, Producer
from looptrace.probes.loop import note_ready
from looptrace.probes.processes import WORKER_SETUPS, WorkerLaunch, arguments_of
from looptrace.record import session
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder
from looptrace.record.timing import Arguments, Call

probe = Probe("the workers of litdata's loader")

_MODULE = "litdata.streaming.dataloader"
_THREADED, _ICEORYX2 = "_StreamingThreadedDataLoaderIter", "_StreamingIceoryx2DataLoaderIter"

_Hooks = list[tuple[str, Callable[..., Hook]]]

_turns = Attachments()  # for each iterator, its Turns


class Turns:
    """Numbers an epoch's batches. A resumed epoch begins with the worker whose turn it was."""

    def __init__(self, loader: Any) -> None:
        self.workers = int(loader.num_workers)
        self._first = loader._latest_worker_idx if loader.restore else 0
        self._taken = [0] * self.workers

    def first_of(self, worker: int) -> int:
        return int(worker - self._first) % self.workers

    def take_from(self, worker: int) -> int:
        self._taken[worker] += 1
        return self.first_of(worker) + (self._taken[worker] - 1) * self.workers


class Worker:
    """Times one worker's fetches, with the timer that a DataLoader's fetcher gets."""

    def __init__(self, producer: Producer, workers: int, batch_size: int, dataset: object) -> None:
        self._producer, self._workers, self._keys = producer, workers, [None] * batch_size
        self._fetcher = SimpleNamespace(auto_collation=True, dataset=dataset, dataset_iter=None)
        # A ParallelStreamingDataset reads several items for each sample.
        self._timer = FetchTimer(self._fetcher, can_time_samples=type(dataset).__name__ != "ParallelStreamingDataset")
        self._fetch: Call | None = None

    def begin_fetch(self, recorder: Recorder) -> None:
        self._fetch = self._timer.begin_fetch(recorder, self._producer, self._fetcher, self._keys)

    def begin_sample(self) -> None:
        if self._fetch and (block := self._fetch[0][1]) is not self._keys:
            block.stamp()

    def begin_collating(self, recorder: Recorder, samples: object) -> None:
        self.begin_sample()  # This stamp ends the last one.
        self._timer.begin(recorder, (samples,))

    def end_fetch(self, error: BaseException | None) -> None:
        if fetch := self._fetch:
            self._fetch = None
            self._timer.end(fetch, None, error)
            self._producer.batch += self._workers


def _worker(recorder: Recorder) -> Worker | None:
    return getattr(recorder.local, "litdata_worker", None)


def _begin_epoch(recorder: Recorder, iterator: Any, loader: Any, *_: object, **__: object) -> Hook:
    """This runs inside the DataLoader's hook, which has attached an Iteration, and before any worker starts."""
    iteration: Iteration = recorder.attached.get(iterator)
    iteration.sampled_sizes[:] = [int(loader.batch_size or 1)] * len(iteration.sampled_sizes)
    _turns.set(iterator, Turns(loader))
    iterator._rcvd_idx = 0  # The timing of the loop's wait reads a batch's number here, as torch keeps it.
    if type(iterator).__name__ == _THREADED:
        _watch_loading(recorder, type(iterator), "_put_item")
    else:
        recorder.note("workers_cannot_persist", loader=iteration.loader.key)
        recorder.local.launch = WorkerLaunch(iteration.loader.key, iteration.epoch, _is_entry, _worker_id)
    yield None


def _take(recorder: Recorder, iterator: Any) -> Hook:
    if turns := _turns.get(iterator):
        _batch, error = yield None
        if error is None:
            iterator._rcvd_idx = turns.take_from(iterator._last_worker_id) + 1


def _run_thread(recorder: Recorder, iterator: Any, worker_id: int, dataset: object, _queue: object) -> Hook:
    if not ((iteration := recorder.attached.get(iterator)) and (turns := _turns.get(iterator))):
        return
    subject = recorder.subject(loader=iteration.loader.key, worker_id=worker_id)
    producer = Producer(iteration.loader.key, subject, iteration.epoch, in_worker=False)
    producer.batch = turns.first_of(worker_id)
    yield from _work(recorder, Worker(producer, turns.workers, iterator._batch_size, dataset))


def _work(recorder: Recorder, worker: Worker) -> Hook:
    recorder.local.litdata_worker = worker
    worker.begin_fetch(recorder)
    _result, error = yield None
    recorder.local.litdata_worker = None
    worker.end_fetch(error or StopIteration())


def _is_entry(target: Any) -> bool:
    return getattr(target, "__name__", None) == "_iceoryx2_worker_entry"


def _worker_id(process: Any) -> int:
    return int(arguments_of(process)["worker_id"])


def _set_up_process(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    given = arguments_of(process)
    producer = Producer(loader, recorder.subject(loader=loader), epoch, in_worker=True)
    producer.batch = given["worker_id"]
    worker = Worker(producer, given["num_workers"], given["batch_size"], given["dataset"])
    _watch_loading(recorder, importlib.import_module("litdata.streaming.ipc_iceoryx2").Iceoryx2SPSCChannel, "send")
    note_ready(recorder, compute_threads=sys.modules["torch"].get_num_threads())
    process._target = probe.wrap(process._target, lambda recorder, *_: _work(recorder, worker))


def _watch_loading(recorder: Recorder, channel: type, hand_over: str) -> None:
    """Only jobs that have such workers pay for these hooks."""
    if not recorder.shared.get(probe.observes):
        recorder.shared[probe.observes] = True
        reader = sys.modules["litdata.streaming.reader"].BinaryReader
        session.on_stop(probe.time(reader, "read", _Reading()))
        session.on_stop(probe.time(reader, "read_fast_local", _Reading()))
        session.on_stop(probe.patch(sys.modules[_MODULE].StreamingDataLoaderCollateFn, "__call__", _collate))
        session.on_stop(probe.patch(channel, hand_over, _hand_over))


class _Reading:
    """Each sample begins with the reading of one item."""

    def begin(self, recorder: Recorder, _: Arguments) -> None:
        if worker := _worker(recorder):
            worker.begin_sample()

    def end(self, call: Call, item: object, error: BaseException | None) -> None:
        """Never called: a sample ends as the next begins."""


def _collate(recorder: Recorder, _function: object, samples: object) -> Hook:
    if worker := _worker(recorder):
        worker.begin_collating(recorder, samples)
        _batch, error = yield None
        worker.end_fetch(error)


def _hand_over(recorder: Recorder, *_: object, **__: object) -> Hook:
    if worker := _worker(recorder):
        was_taken, _error = yield None
        if was_taken:
            worker.begin_fetch(recorder)


@probe.on_import(_MODULE)
def _watch_iterators(module: ModuleType) -> None:
    """Older versions of litdata have neither. Of two hooks on one method, the later runs first."""
    common: _Hooks = [
        ("__init__", _begin_epoch),
        ("__init__", dataloaders.begin_iteration),
        ("_next_data", _take),
        ("_shutdown_workers", dataloaders.shut_down),
    ]
    of_threads: _Hooks = [("_reset", _begin_epoch), ("_reset", dataloaders.reset), ("_run_worker_epoch", _run_thread)]
    for name, hooks in ((_THREADED, common + of_threads), (_ICEORYX2, common)):
        for method, hook in hooks if name in vars(module) else ():
            session.on_stop(probe.patch(vars(module)[name], method, hook))


WORKER_SETUPS[_MODULE] = _set_up_process
