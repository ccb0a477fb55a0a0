"""torchdata.nodes: a Loader over a chain of mappers, batchers and prefetchers."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.nodes import IN_ORDER, NUM_WORKERS, PIN_MEMORY, PREFETCH_FACTOR
from looptrace.probes.callers import call_site
from looptrace.probes.chains import Chain, InItsOwnStage, InStage, Link, chain_for, timed_elements
from looptrace.probes.introspection import attributes, name_of
from looptrace.probes.loop import note_ready
from looptrace.probes.overrides import wanted
from looptrace.probes.periods import settings_to_record
from looptrace.probes.processes import WORKER_SETUPS, WorkerLaunch
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder
from looptrace.record.stand_in import StandIn

MODULE = "torchdata.nodes"

probe = Probe("torchdata.nodes")


@probe.around(MODULE, "loader.LoaderIterator.reset")
def _begin_epoch(recorder: Recorder, iterator: Any, *arguments: object, **options: object) -> Hook:
    """The stages are read anew for each epoch, since the program may have changed their settings."""
    earlier: Chain | None = recorder.attached.get(iterator)
    site = earlier.site if earlier else call_site()
    found = list(_stages(iterator.root, wanted(recorder, "nodes", site), per_batch=1))
    links = settings_to_record(recorder, iterator, [link for _, link in found])
    if earlier and earlier.loader.facts["sources"] == links:
        chain = earlier
    else:
        if earlier:
            earlier.has_ended = True  # so that it is taken up again if the settings go back
        settings = {"batch_size": size if (size := round(links[0]["per_batch"]) if links else 1) > 1 else None}
        version = str(sys.modules["torchdata"].__version__)
        chain = chain_for(recorder, site, links, kind="nodes", title="nodes", settings=settings, version=version)
        chain.serve(iterator)
    for number, (node, _link) in enumerate(found):
        recorder.attached.set(node, InStage(chain, number))
    chain.check_data(lambda: iterator.reset(*arguments, **options) or iterator, iterator)
    yield from chain.begin_epoch()


@probe.around(MODULE, "loader.LoaderIterator.next")
def _wait(recorder: Recorder, iterator: Any) -> Hook:
    is_looking_ahead = iterator._cached_state_dict is not None and iterator._cached_item is None  # as it resumes
    if (chain := recorder.attached.get(iterator)) and not is_looking_ahead:
        yield from chain.wait()


def _stages(node: Any, imposed: dict[str, Any], per_batch: float) -> Iterator[tuple[Any, Link]]:
    """Each stage and its node, from the source down to this node. It also imposes `--set`."""
    kinds, fields = {kind.__name__ for kind in type(node).__mro__}, attributes(node)
    sources = [fields["_it"]] if "ParallelMapper" in kinds else [fields["source"]] if "source" in fields else []
    more = node.batch_size if "Batcher" in kinds else 1
    if "ParallelMapper" in kinds:  # it batches what it maps, and takes the result apart again
        more = 1 / (node.prebatch or 1)
    for source in sources or fields.get("source_nodes", {}).values():
        yield from _stages(source, imposed, per_batch * more)
    link: Link = {"name": "source", "runs_on": "caller", "width": 1, "buffer": 0, "per_batch": per_batch}
    if "_ParallelMapperImpl" in kinds:
        vars(node).update({name: imposed[name] for name in (NUM_WORKERS.name, IN_ORDER.name) if name in imposed})
        runs_on = "processes" if node.method == "process" else "threads"
        function = node.map_fn
        if type(function).__name__ == "MapOverBatch":
            function = getattr(function, "map_fn", function)
        link |= {"name": name_of(function), "runs_on": runs_on, "width": node.num_workers}
        link |= {"buffer": node.max_concurrent or 0, "ordered": bool(node.in_order)}
        yield node, link | {"settings": {"width": NUM_WORKERS.name, "ordered": IN_ORDER.name}}
    elif "Prefetcher" in kinds:
        node.prefetch_factor = imposed.get(PREFETCH_FACTOR.name, node.prefetch_factor)
        link |= {"name": "Prefetcher", "runs_on": "prefetcher", "buffer": node.prefetch_factor}
        yield node, link | {"settings": {"buffer": PREFETCH_FACTOR.name}}
    elif PIN_MEMORY in kinds:
        yield node, link | {"name": PIN_MEMORY, "runs_on": "prefetcher", "buffer": 1}
    elif "IterableWrapper" in kinds:
        yield node, link | {"name": name_of(node.iterable)}


@probe.around(MODULE, "map._ParallelMapperImpl.reset")
def _start_mapping(recorder: Recorder, mapper: Any, *_: object, **__: object) -> Hook:
    """Threads are handed a timed function. Processes get the user's own, which must pickle, and time it there."""
    if not (stage := recorder.attached.get(mapper)):
        return
    chain, function, outer = stage.chain, mapper.map_fn, getattr(recorder.local, "launch", None)

    def worker_id(process: Any) -> int:
        process._looptrace_stage = stage.number
        return int(process._args[0])

    if mapper.method == "process" and mapper.num_workers:
        recorder.local.launch = WorkerLaunch(chain.loader.key, chain.epoch, _is_worker_loop, worker_id)
    else:
        mapper.map_fn = StandIn(timed_elements(probe, function, stage))
    yield None
    mapper.map_fn, recorder.local.launch = function, outer


def _is_worker_loop(target: Any) -> bool:
    return getattr(target, "__name__", None) == "_apply_udf"


def _set_up_worker(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    *queues, function, stop = process._args
    place = recorder.subject(loader=loader, source=process._looptrace_stage), epoch, UNKNOWN
    process._args = (*queues, timed_elements(probe, function, lambda *_: place), stop)
    note_ready(recorder)


WORKER_SETUPS["torchdata.nodes._apply_udf"] = _set_up_worker


@probe.around(MODULE, "pin_memory.PinMemory.reset")
def _start_pinning(recorder: Recorder, node: Any, *_: object, **__: object) -> Hook:
    """The thread that this starts is given the node's source, and not the node."""
    if stage := recorder.attached.get(node):
        recorder.shared.setdefault("pinned_sources", Attachments()).set(node.source, stage)
        yield None


@probe.around(MODULE, "pin_memory._pin_memory_loop")
def _pin_an_epoch(recorder: Recorder, source: Any, *_: object, **__: object) -> Hook:
    if (sources := recorder.shared.get("pinned_sources")) and (stage := sources.get(source)):
        epoch, per_batch = stage.chain.epoch, stage.chain.loader.facts["sources"][stage.number]["per_batch"]
        recorder.local.pins = ((stage.subject, epoch, int(element / per_batch)) for element in itertools.count())
        yield None


@probe.around(MODULE, "pin_memory.pin_memory")
def _pin(recorder: Recorder, *_: object, **__: object) -> Hook:
    if places := getattr(recorder.local, "pins", None):
        event = recorder.begin(Kind.PIN, *next(places))
        _result, error = yield None
        event.end(error)


@probe.instead_of(MODULE, "adapters.IterableWrapper.next")
def _time_the_source(original: Callable[..., Any]) -> Callable[..., Any]:
    return timed_elements(probe, original, InItsOwnStage())
