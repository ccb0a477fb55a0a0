"""The loop's side of a DataLoader: epochs, waits, the sampler and dispatch."""

import inspect
from collections.abc import Callable
from typing import Any

from looptrace.capture.probe import Arguments, Halves, Hook
from looptrace.capture.recorder import Recorder
from looptrace.format import UNKNOWN, Kind
from looptrace.probes.dataloader.frameworks import remember_origin, rows_in, yields_batches
from looptrace.probes.dataloader.handoff import watch_receipts
from looptrace.probes.dataloader.state import (
    MODULE,
    STATEFUL,
    Iteration,
    loader_for,
    loader_of_running,
    probe,
)
from looptrace.probes.failures import note_failure
from looptrace.probes.loop import Loader
from looptrace.probes.processes import Hiring
from looptrace.probes.tally import MOST_IN_FLIGHT

_SAMPLER, _WAIT = Kind.SAMPLER, Kind.WAIT
_LISTS = (list, tuple)


_Register = Callable[[Callable[..., Hook]], Callable[..., Hook]]


def _around_loader(method: str) -> _Register:
    return _around_both(f"DataLoader.{method}", f"StatefulDataLoader.{method}")


def _around_iterator(method: str, kind: str = "MultiProcessing") -> _Register:
    return _around_both(f"_{kind}DataLoaderIter.{method}", f"_Stateful{kind}DataLoaderIter.{method}")


def _around_both(torchs: str, torchdatas: str) -> _Register:
    return lambda hook: probe.around(STATEFUL, torchdatas)(probe.around(MODULE, torchs)(hook))


@_around_loader("__init__")
def _construct(recorder: Recorder, dataloader: Any, /, *_: object, **__: object) -> Hook:
    remember_origin(dataloader)
    yield None


@_around_loader("__iter__")
def _prepare(recorder: Recorder, dataloader: Any) -> Hook:
    loader = loader_for(recorder, dataloader)
    # Asking a StatefulDataLoader for its state begins the epoch early.
    has_begun = getattr(dataloader, "_initial_iter_for_state_dict", False) and loader.epochs_begun
    event = recorder.begin(Kind.PREPARE, loader.subject, loader.epochs_begun - bool(has_begun))
    _, error = yield None
    end = event.end(error)[0]
    note_failure(recorder, error)
    if recorder.budget.spent_at and error is None:
        loader.tally(event.started[0], end)


@_around_iterator("__init__", "SingleProcess")
@_around_iterator("__init__")
def _new_iterator(recorder: Recorder, iterator: Any, loader: Any, *_: object, **__: object) -> Hook:
    owner = loader_for(recorder, loader)
    owner.epochs_begun += 1
    iteration = Iteration(recorder, owner, loader._auto_collation, loader._index_sampler)
    iteration.gets_whole_batches = loader.batch_sampler is None and yields_batches(loader.dataset)
    recorder.attached.set(iterator, iteration)
    outer = getattr(recorder.local, "hiring", None)
    recorder.local.hiring = Hiring(owner.key, iteration.epoch, _is_worker_loop, _worker_id)
    yield None
    recorder.local.hiring = outer


def _is_worker_loop(target: Any) -> bool:
    return getattr(target, "__name__", None) == "_worker_loop"


def _worker_id(process: Any) -> int:
    return int(inspect.signature(process._target).bind(*process._args).arguments["worker_id"])


@probe.around(MODULE, "_BaseDataLoaderIter.__init__")
@probe.around(MODULE, "_BaseDataLoaderIter._reset")
def _start_sampler(recorder: Recorder, iterator: Any, *_: object, **__: object) -> Hook:
    """These call the sampler's __iter__, which may do a whole epoch's work."""
    if iteration := recorder.attached.get(iterator):
        event = recorder.begin(_SAMPLER, iteration.loader.subject, iteration.epoch)
        _result, error = yield None
        event.end(error, UNKNOWN)


def _adopt(recorder: Recorder, iterator: Any, loader: Loader) -> Iteration:
    """Take on an iterator from before tracing began. Its workers, if it has any, are out of reach."""
    iteration = Iteration(recorder, loader, iterator._auto_collation, iterator._index_sampler)
    recorder.attached.set(iterator, iteration)
    if iterator._num_workers:
        recorder.note("unreached-workers", loader=loader.key, pids=[worker.pid for worker in iterator._workers])
        watch_receipts(recorder, iterator, iteration)
    return iteration


def _before_wait(recorder: Recorder, args: Arguments, _: object) -> tuple[Any, Arguments]:
    iterator = args[0]
    iteration: Iteration = recorder.attached.get(iterator) or _adopt(
        recorder, iterator, loader_of_running(recorder, iterator)
    )
    local, outer = recorder.local, None
    if iterator._num_workers:
        batch = iterator._rcvd_idx if getattr(iterator, "_in_order", True) else UNKNOWN
    else:
        # torch does not count a batch that raised, and the loop may go on after one.
        producer = iteration.producer
        batch = producer.batch = max(producer.batch + 1, iterator._num_yielded)
        outer, local.producer = getattr(local, "producer", None), producer
    return (iterator, iteration, iteration.enter(_WAIT, iteration.epoch, batch), local, outer), args


def _after_wait(state: Any, data: Any, error: BaseException | None) -> None:
    iterator, iteration, event, local, outer = state
    if not iterator._num_workers:
        batch, local.producer = iteration.producer.batch, outer
    elif error is None:
        batch = iterator._rcvd_idx - 1 if getattr(iterator, "_in_order", True) else iteration.last_taken
        event.set_batch(batch)
    if error is None:
        iteration.deliver(event, iteration.epoch, batch, rows_in(data) if iteration.gets_whole_batches else UNKNOWN)
    else:
        iteration.leave(event, error)


def _before_sampler(recorder: Recorder, args: Arguments, _: object) -> tuple[Any, Arguments]:
    iterator = args[0]
    if not (iteration := recorder.attached.get(iterator)):
        return None, args
    batch = iterator._send_idx if iterator._num_workers else iteration.producer.batch
    return (iteration, batch, recorder.begin(_SAMPLER, iteration.loader.subject, iteration.epoch, batch)), args


def _after_sampler(state: Any, keys: Any, error: BaseException | None) -> None:
    iteration, batch, event = state
    size = (len(keys) if type(keys) in _LISTS else UNKNOWN) if iteration.samples_batches else 1
    event.end(error, size)
    iteration.sampled_sizes[batch % MOST_IN_FLIGHT] = size


probe.around(MODULE, "_BaseDataLoaderIter.__next__")(Halves(_before_wait, _after_wait))
probe.around(MODULE, "_BaseDataLoaderIter._next_index")(Halves(_before_sampler, _after_sampler))


@_around_iterator("_reset")
def _reset(recorder: Recorder, iterator: Any, loader: Any, first_iter: bool = False, **_: object) -> Hook:
    iteration = recorder.attached.get(iterator)
    if not first_iter:  # persistent workers
        iteration = iteration or _adopt(recorder, iterator, loader_for(recorder, loader))
        iteration.epoch = iteration.loader.epochs_begun
        iteration.loader.epochs_begun += 1
        iteration.forget_step()
    elif iteration:
        watch_receipts(recorder, iterator, iteration)
    yield None


@_around_iterator("_try_put_index")
def _dispatch(recorder: Recorder, iterator: Any) -> Hook:
    if iteration := recorder.attached.get(iterator):
        # Persistent workers' leftovers from the last epoch have all been drained by now.
        iteration.receiving_epoch = iteration.epoch
        batch, since = iterator._send_idx, recorder.clock().read()
        yield None
        if iterator._send_idx > batch:
            worker_id, now = iterator._task_info[batch][0], recorder.clock().read()
            recorder.add(Kind.DISPATCH, iteration.loader.subject, iteration.epoch, batch, since, now, worker_id)


@_around_iterator("_get_data")
def _take(recorder: Recorder, iterator: Any) -> Hook:
    if not getattr(iterator, "_in_order", True) and (iteration := recorder.attached.get(iterator)):
        message, error = yield None
        if error is None and isinstance(message[0], int):
            iteration.last_taken = message[0]


@_around_iterator("_shutdown_workers")
def _shut_down(recorder: Recorder, iterator: Any) -> Hook:
    iteration = recorder.attached.get(iterator)
    if iteration and not getattr(iterator, "_shutdown", True):
        event = recorder.begin(Kind.SHUTDOWN, iteration.loader.subject, iteration.epoch)
        _, error = yield None
        event.end(error)
