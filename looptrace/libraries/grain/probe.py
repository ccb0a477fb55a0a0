"""Grain: datasets whose elements are read by a pool of threads, perhaps in each of several processes."""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.grain import NUM_THREADS, NUM_WORKERS, PER_WORKER_BUFFER_SIZE, PREFETCH_BUFFER_SIZE
from looptrace.probes.callers import call_site
from looptrace.probes.chains import Chain, Link, Place, chain_for, timed_elements
from looptrace.probes.introspection import attributes
from looptrace.probes.loop import note_ready
from looptrace.probes.overrides import wanted
from looptrace.probes.periods import settings_to_record
from looptrace.probes.processes import WORKER_SETUPS, WorkerLaunch
from looptrace.record import session
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder

DATASET = "grain._src.python.dataset.dataset"
DATA_LOADER = "grain._src.python.data_loader"
THREADS = "grain._src.python.dataset.transformations.prefetch"
PROCESSES = "grain._src.python.dataset.transformations.process_prefetch"

probe = Probe("Grain")

_READ_OPTIONS = {"width": NUM_THREADS.name, "buffer": PREFETCH_BUFFER_SIZE.name}
_PROCESS_OPTIONS = {"width": NUM_WORKERS.name, "buffer": PER_WORKER_BUFFER_SIZE.name}


class _Pull(NamedTuple):
    """An iterator that a worker or a prefetching thread drives."""

    subject: int
    epoch: int
    kind: Kind
    """COLLECT if a pool of threads does its loading, so that it mostly waits. Otherwise FETCH."""

    def time(self, recorder: Recorder) -> Hook:
        event = recorder.begin(self.kind, self.subject, self.epoch)
        _, error = yield None
        event.end(error, 0 if error else 1)


class _Worker(NamedTuple):
    pool: int | None
    """The subject of its threads, if it has any."""
    pull: _Pull


def _stages(dataset: Any, imposed: dict[str, Any], per_batch: int) -> Iterator[tuple[Any, Link]]:
    """Each stage and the dataset that runs it, from the source down to this dataset. It also imposes `--set`."""
    kind, fields = type(dataset).__name__, attributes(dataset)
    link: Link = {"name": "read", "runs_on": "threads", "width": 1, "buffer": 0, "per_batch": per_batch}
    shards = fields.get("_datasets")
    if type(shards) is list and shards and type(shards[0]).__name__ == "ProcessPrefetchIterDataset":
        yield from _stages(shards[0]._parents[0], imposed, per_batch)
        link |= {"name": "worker", "runs_on": "processes", "width": len(shards), "buffer": shards[0]._buffer_size}
        yield dataset, link | {"settings": _PROCESS_OPTIONS}
    elif kind == "PrefetchIterDataset":
        if changes := {name: imposed[name] for name in _READ_OPTIONS.values() if name in imposed}:
            if not dataset._read_options.prefetch_buffer_size:  # which keeps Grain from starting any thread
                changes.setdefault(PREFETCH_BUFFER_SIZE.name, 2 * changes.get(NUM_THREADS.name, 0))
            dataset._read_options = copy.copy(dataset._read_options)
            for name, value in changes.items():
                setattr(dataset._read_options, name, value)
        depth = int(dataset._read_options.prefetch_buffer_size)
        link |= {"width": int(dataset._read_options.num_threads) if depth else 0, "buffer": depth}
        yield dataset, link | {"settings": _READ_OPTIONS}
    else:
        for parent in fields.get("_parents", ()):
            yield from _stages(
                parent, imposed, per_batch * (fields["_batch_size"] if kind == "BatchIterDataset" else 1)
            )
        if kind == "ThreadPrefetchIterDataset" and dataset._prefetch_buffer_size:
            yield dataset, link | {"name": "prefetch", "runs_on": "prefetcher", "buffer": dataset._prefetch_buffer_size}


def _chain_of(recorder: Recorder, dataset: Any) -> Chain:
    site = call_site()
    found = list(_stages(dataset, wanted(recorder, "Grain", site), per_batch=1))
    links = [link for _, link in found]
    if not any(link["width"] for link in links):  # nothing works ahead, so the wait is the loading
        links = links[:1] or [{"name": "read", "width": 1, "buffer": 0, "per_batch": 1}]
        links[0] |= {"runs_on": "caller", "whole_batches": True}
    links = settings_to_record(recorder, dataset, links)
    about = {"kind": "grain", "title": "Grain", "version": str(getattr(sys.modules["grain"], "__version__", ""))}
    chain = chain_for(recorder, site, links, settings={"batch_size": None}, start_method="spawn", **about)
    for number, (node, link) in enumerate(found):
        pool = next(
            (n for n, each in enumerate(links[:number]) if each["runs_on"] == "threads" and each["width"]), None
        )
        owners = {
            "threads": node._parents[:1],
            "processes": [shard._parents[0] for shard in getattr(node, "_datasets", ())],
        }
        for owner in owners.get(link["runs_on"], [node]):
            recorder.attached.set(owner, (chain, number, pool))
    return chain


@probe.around(DATASET, "_OutputIterDataset.__iter__")
def _begin_epoch(recorder: Recorder, output: Any) -> Hook:
    if worker := recorder.shared.get("grain_worker"):
        iterator, _ = yield None
        if iterator is not None and not recorder.shared.setdefault("grain_ready", False):
            recorder.shared["grain_ready"] = True
            note_ready(recorder)
            _follow(recorder, iterator, worker.pull)
    elif not _is_grains_own_call():
        yield from _iterate(recorder, dataset := output._parent)
        # Grain puts its output stage after a dataset only the first time that it is iterated.
        recorder.shared.setdefault("grain_outputs", Attachments()).set(dataset, True)
        _patch_once(recorder, type(dataset), "__iter__", _begin_later_epoch)


def _begin_later_epoch(recorder: Recorder, dataset: Any) -> Hook:
    if (outputs := recorder.shared.get("grain_outputs")) and outputs.get(dataset) and not _is_grains_own_call():
        yield from _iterate(recorder, dataset)


def _iterate(recorder: Recorder, dataset: Any) -> Hook:
    chain = _chain_of(recorder, dataset)
    chain.check_data(lambda: iter(dataset), dataset)
    if (iterator := (yield from chain.begin_epoch())) is not None:
        chain.serve(iterator)
        _follow(recorder, iterator, chain)


def _is_grains_own_call() -> bool:
    """Grain makes iterators of its own to interleave datasets and to work out a state. Those are not loaders."""
    frame: Any = sys._getframe()
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith(("looptrace.", "grain.")):
        if module.startswith("grain._src.python.dataset.transformations."):
            return True
        frame = frame.f_back
    return False


def _follow(recorder: Recorder, iterator: Any, timing: Chain | _Pull) -> None:
    recorder.attached.set(iterator, timing)
    _patch_once(recorder, type(iterator), "__next__", _next)


def _patch_once(recorder: Recorder, kind: type, method: str, hook: Callable[..., Hook]) -> None:
    """Any class may end a chain, so its method is patched when one is first seen to."""
    if (kind, method) not in (patched := recorder.shared.setdefault("grain_methods", set())):
        patched.add((kind, method))
        session.on_stop(probe.patch(kind, method, hook))


def _next(recorder: Recorder, iterator: Any) -> Hook:
    if timing := recorder.attached.get(iterator):
        yield from timing.wait() if isinstance(timing, Chain) else timing.time(recorder)


@probe.instead_of(THREADS, "_getitem")
def _time_reads(original: Callable[..., Any]) -> Callable[..., Any]:
    def place_of(recorder: Recorder, _stats: object, dataset: Any, index: int) -> Place | None:
        index = index if index < 2**31 else UNKNOWN
        if place := recorder.attached.get(dataset):
            return place[0].stages[place[1]], place[0].epoch, index
        worker = recorder.shared.get("grain_worker")
        return (worker.pool, worker.pull.epoch, index) if worker and worker.pool else None

    return timed_elements(probe, original, place_of)


@probe.around(THREADS, "ThreadPrefetchIterDataset.__iter__")
def _prefetch(recorder: Recorder, dataset: Any) -> Hook:
    if place := recorder.attached.get(dataset):
        chain, number, _pool = place
        iterator, _ = yield None
        is_first = not any(link["width"] for link in chain.loader.facts["sources"][:number])
        if (parent := getattr(iterator, "_maybe_nonnative_parent", None)) is not None:
            _follow(
                recorder, parent, _Pull(chain.stages[number], chain.epoch, Kind.FETCH if is_first else Kind.COLLECT)
            )


@probe.around(PROCESSES, "ProcessPrefetchDatasetIterator.start_prefetch")
def _start_worker(recorder: Recorder, iterator: Any) -> Hook:
    if iterator._prefetch_process is None and (place := recorder.attached.get(iterator._iter_parent)):
        chain, number, pool = place

        def worker_id(process: Any) -> int:
            process._looptrace_stages = number, pool
            return int(iterator._iter_parent._mp_context.process_index)

        recorder.local.launch = WorkerLaunch(chain.loader.key, chain.epoch, lambda _: True, worker_id)
        yield None
        recorder.local.launch = None


def _set_up_worker(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    own, pool = (None if n is None else recorder.subject(loader=loader, source=n) for n in process._looptrace_stages)
    recorder.shared["grain_worker"] = _Worker(pool, _Pull(own or 0, epoch, Kind.COLLECT if pool else Kind.FETCH))


WORKER_SETUPS[PROCESSES] = _set_up_worker


@probe.around(DATA_LOADER, "DataLoader._create_dataset")
def _impose_on_a_data_loader(recorder: Recorder, loader: Any) -> Hook:
    """It decides by these options whether batches go through shared memory, before it asks for any process."""
    return _impose_workers(recorder, None, loader.multiprocessing_options)


@probe.around(DATASET, "IterDataset.mp_prefetch")
def _impose_workers(recorder: Recorder, dataset: Any, options: Any = None, *_: object, **__: object) -> Hook:
    imposed = wanted(recorder, "Grain", call_site())
    for name in imposed.keys() & _PROCESS_OPTIONS.values() if options else ():
        setattr(options, name, imposed[name])
    yield None
