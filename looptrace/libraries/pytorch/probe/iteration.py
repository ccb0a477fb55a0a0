"""The loop's side of a DataLoader: its epochs, and starting and stopping its workers."""

import weakref
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.pytorch.probe.frameworks import remember_origin, yields_batches
from looptrace.libraries.pytorch.probe.handoff import watch_receipts
from looptrace.libraries.pytorch.probe.state import MODULE, Iteration, coming_epoch, loader_for, probe
from looptrace.libraries.pytorch.probe.waiting import Dispatching, adopt
from looptrace.probes.batch_sizes import rows_if_a_batch, rows_in
from looptrace.probes.failures import note_failure
from looptrace.probes.processes import WorkerLaunch, arguments_of
from looptrace.probes.wrappers import is_a_wrapper
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_NUM_WORKERS_AT = 5  # among a DataLoader's arguments


def _construct(recorder: Recorder, dataloader: Any, /, *arguments: object, **options: object) -> Hook:
    remember_origin(dataloader, options.get("num_workers", next(iter(arguments[_NUM_WORKERS_AT:]), 0)))
    yield None


def _prepare(recorder: Recorder, dataloader: Any) -> Hook:
    if is_a_wrapper(dataloader.dataset):
        return
    loader = loader_for(recorder, dataloader)
    event = recorder.begin(Kind.PREPARE, loader.subject, coming_epoch(loader, dataloader))
    _, error = yield None
    end = event.end(error)[0]
    note_failure(recorder, error)
    loader.meter.waited += end - event.started[0]
    if recorder.budget.spent_at and error is None:
        loader.add_to_totals(event.started[0], end)


def begin_iteration(recorder: Recorder, iterator: Any, loader: Any, *_: object, **__: object) -> Hook:
    if is_a_wrapper(loader.dataset):
        return
    owner = loader_for(recorder, loader)
    owner.epochs_begun += 1
    owner.iterator = weakref.ref(iterator)
    iteration = Iteration(recorder, owner, loader._auto_collation, loader._index_sampler)
    if not iteration.samples_batches:
        iteration.count_rows = rows_in if yields_batches(loader.dataset) else rows_if_a_batch
    recorder.attached.set(iterator, iteration)
    outer = getattr(recorder.local, "launch", None)
    recorder.local.launch = WorkerLaunch(owner.key, iteration.epoch, _is_worker_loop, _worker_id)
    yield None
    recorder.local.launch = outer


def _is_worker_loop(target: Any) -> bool:
    return getattr(target, "__name__", None) == "_worker_loop"


def _worker_id(process: Any) -> int:
    return int(arguments_of(process)["worker_id"])


@probe.around(MODULE, "_BaseDataLoaderIter.__init__")
@probe.around(MODULE, "_BaseDataLoaderIter._reset")
def _start_sampler(recorder: Recorder, iterator: Any, *_: object, **__: object) -> Hook:
    """These call the sampler's __iter__, which may do a whole epoch's work."""
    if iteration := recorder.attached.get(iterator):
        event = recorder.begin(Kind.SAMPLER, iteration.loader.subject, iteration.epoch)
        _result, error = yield None
        event.end(error, UNKNOWN)


def reset(recorder: Recorder, iterator: Any, loader: Any, first_iter: bool = False, **_: object) -> Hook:
    iteration = recorder.attached.get(iterator)
    if not first_iter:  # persistent workers
        iteration = iteration or adopt(recorder, iterator, loader_for(recorder, loader))
        iteration.epoch = iteration.loader.epochs_begun
        iteration.loader.epochs_begun += 1
        iteration.forget_step()
    elif iteration:
        watch_receipts(recorder, iterator, iteration)
    yield None


def shut_down(recorder: Recorder, iterator: Any, **_: object) -> Hook:
    iteration = recorder.attached.get(iterator)
    if iteration and not getattr(iterator, "_shutdown", True):
        event = recorder.begin(Kind.SHUTDOWN, iteration.loader.subject, iteration.epoch)
        _result, error = yield None
        event.end(error)


def watch_classes(module: str, loader: str, without_workers: str, with_workers: str) -> None:
    """Hook a loader's class and those of its two iterators, which are torch's or have the same design."""
    for path, hook in (
        (f"{loader}.__init__", _construct),
        (f"{loader}.__iter__", _prepare),
        (f"{without_workers}.__init__", begin_iteration),
        (f"{with_workers}.__init__", begin_iteration),
        (f"{with_workers}._reset", reset),
        (f"{with_workers}._shutdown_workers", shut_down),
    ):
        probe.around(module, path)(hook)
    probe.time_on_import(module, f"{with_workers}._try_put_index", Dispatching())


watch_classes(MODULE, "DataLoader", "_SingleProcessDataLoaderIter", "_MultiProcessingDataLoaderIter")
