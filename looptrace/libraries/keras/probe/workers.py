"""The pool of threads or processes that Keras starts for each epoch."""

import itertools
import sys
import weakref
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.keras import ADAPTER
from looptrace.libraries.keras.probe.feed import Feed, probe
from looptrace.probes.batch_sizes import bytes_in, samples_in
from looptrace.probes.failures import note_failure
from looptrace.probes.loop import note_ready
from looptrace.probes.processes import WORKER_SETUPS, WorkerLaunch
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_POOL = "multiprocessing.pool"


class _Worker:
    """A process of the pool."""

    def __init__(self, subject: int, epoch: int) -> None:
        self.subject, self.epoch = subject, epoch
        self.index, self.bytes = UNKNOWN, 0
        """Of the batch that it loaded last."""


def start_method() -> str:
    """That which Keras would choose. Asking it would fix the program's default, which the program may yet set."""
    if context := vars(sys.modules[ADAPTER]).get("_MP_CONTEXT"):
        return str(context.get_start_method())
    multiprocessing, torch = sys.modules["multiprocessing"], sys.modules.get("torch")
    if torch and sys.modules["keras"].config.backend() == "torch":
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if is_distributed or torch.cuda.is_initialized():
            return "spawn"
    return str(multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0])


def follow(recorder: Recorder, enqueuer: Any, feed: Feed) -> None:
    if "keras_feeds" not in recorder.shared:
        from multiprocessing.pool import Pool  # which Keras is about to import

        recorder.shared["keras_feeds"] = weakref.WeakValueDictionary[int, Feed]()
        session.on_stop(probe.patch(Pool, "apply_async", _dispatch))
    recorder.attached.set(enqueuer, feed)
    recorder.shared["keras_feeds"][enqueuer.uid] = feed


@probe.around(ADAPTER, "OrderedEnqueuer._run")
def _run(recorder: Recorder, enqueuer: Any) -> Hook:
    """A thread of its own makes the pool and hands out the epoch's indices. What is set here goes when it ends."""
    if isinstance(feed := recorder.attached.get(enqueuer), Feed) and feed.chain:
        ids, count = itertools.count(), feed.facts["settings"]["workers"]
        recorder.local.keras_feed = feed
        recorder.local.launch = WorkerLaunch(feed.chain.loader.key, feed.epoch, _is_worker, lambda _: next(ids) % count)
        yield None


def _is_worker(target: Any) -> bool:
    return getattr(target, "__module__", None) == _POOL


def _dispatch(
    recorder: Recorder, pool: Any, function: Any = None, arguments: Any = (), *_: object, **__: object
) -> Hook:
    if feed := getattr(recorder.local, "keras_feed", None):
        feed.dispatch(_as_a_batch_number(arguments[1]))
        yield None


def _as_a_batch_number(index: int) -> int:
    return index % 2**31


@probe.around(ADAPTER, "PyDatasetEnqueuer.stop")
def _stop(recorder: Recorder, enqueuer: Any, drain_queue_and_join: bool = True) -> Hook:
    if drain_queue_and_join and enqueuer.running and isinstance(feed := recorder.attached.get(enqueuer), Feed):
        yield from feed.stop_workers()


@probe.around(ADAPTER, "get_index")
def _load(recorder: Recorder, uid: int, index: int) -> Hook:
    worker: _Worker | None = recorder.shared.get("keras_worker")
    if worker:
        place = worker.subject, worker.epoch
    elif (feed := recorder.shared.get("keras_feeds", {}).get(uid)) and feed.chain:
        place = feed.chain.stages[0], feed.epoch
    else:
        return
    event = recorder.begin(Kind.FETCH, *place, _as_a_batch_number(index))
    batch, error = yield None
    event.end(error, 0 if error else samples_in(batch))
    note_failure(recorder, error)
    if worker:
        worker.index, worker.bytes = _as_a_batch_number(index), bytes_in(batch)


def _set_up_worker(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    recorder.shared["keras_worker"] = _Worker(recorder.subject(loader=loader, source=0), epoch)
    _tasks, results, *_ = process._args
    probe.attempt(probe.patch, results, "put", _send)
    note_ready(recorder)


def _send(recorder: Recorder, _: object) -> Hook:
    """The worker itself pickles its batch, and writes it into a pipe that all the workers share."""
    worker: _Worker = recorder.shared["keras_worker"]
    event = recorder.begin(Kind.SERIALIZE, worker.subject, worker.epoch, worker.index, worker.bytes)
    _result, error = yield None
    event.end(error)


WORKER_SETUPS[_POOL] = _set_up_worker
