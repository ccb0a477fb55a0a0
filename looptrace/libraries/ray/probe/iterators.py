"""The loop's side: each iterator's epochs and waits, and the execution that each epoch reads."""

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from looptrace.format import Kind
from looptrace.libraries.ray import MOST_THREADS, PREFETCH_BATCHES, TITLE
from looptrace.libraries.ray.probe import attached, mark_of
from looptrace.libraries.ray.probe.batching import Batching
from looptrace.libraries.ray.probe.places import marks_of
from looptrace.probes import data_check
from looptrace.probes.callers import CallSite, call_site
from looptrace.probes.chains import Chain, Link, chain_for
from looptrace.probes.introspection import attributes, name_of
from looptrace.probes.overrides import wanted
from looptrace.record import session
from looptrace.record.probe import Hook, Probe, replace
from looptrace.record.recorder import Recorder
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings
from looptrace.redaction import safe_label

ITERATOR, BATCHES = "ray.data.iterator", "ray.data._internal.block_batching.iter_batches"

probe = Probe("Ray Data's iterators")

_NOT_CHECKED = (
    "Ray's workers load it, and a copy of this process cannot use the connection to them. "
    "Only the number of samples in each epoch is compared"
)


class _Request(NamedTuple):
    """A call such as `iter_batches`. Its result may be iterated any number of times."""

    site: CallSite
    links: list[Link]
    description: dict[str, Any]


class Epoch:
    """One pass over such a result. Ray starts it only when the first batch is asked for."""

    def __init__(self, recorder: Recorder, request: _Request) -> None:
        self.recorder, self.site = recorder, request.site
        self.chain: Chain = chain_for(recorder, request.site, request.links, **request.description)
        self.chain.serve(self)
        self.chain.next_epoch()
        self.number: int = self.chain.epoch
        self.gives_rows: bool = request.description["gives_rows"]
        self.rows = 1
        """In the batch that the loop is getting."""
        self._batch = 0
        if data_check.is_due(recorder, self.chain.loader.key):
            from looptrace.probes.data_check.checking import keep, refusal

            keep(recorder, self.chain.loader, refusal(_NOT_CHECKED))

    def reads(self, dataset_id: str) -> None:
        self.recorder.note("ray-epoch", of=self.chain.loader.key, epoch=self.number, execution=mark_of(dataset_id))

    def wait(self, recorder: Recorder) -> Hook:
        if recorder is not self.recorder:
            return
        event = self.chain.enter(Kind.WAIT, self.number, self._batch)
        recorder.local.ray_epoch = self
        batch, error = yield None
        recorder.local.ray_epoch = None
        if error:
            self.chain.leave(event, error)
        else:
            self.chain.deliver(event, self.number, self._batch, self.rows, batch)
            self._batch += 1

    def end(self) -> None:
        self.chain.has_ended = True


def starting_epoch(recorder: Recorder) -> Epoch | None:
    """The one for which this thread is inside Ray."""
    epoch: Epoch | None = getattr(recorder.local, "ray_epoch", None)
    return epoch


def name_shard(recorder: Recorder, iterator: object, name: str) -> None:
    attached(recorder).set(iterator, name)


def _is_rays_own_call() -> bool:
    """`take`, `to_pandas` and the like iterate too, but are no loop's loader."""
    frame: Any = sys._getframe()
    outermost = ""
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith(("looptrace.", "ray.data.")):
        outermost = outermost if module.startswith("looptrace.") else frame.f_code.co_name
        frame = frame.f_back
    return not (outermost in ("", "generator", "make_generator") or outermost.startswith("iter_"))


def _request(recorder: Recorder, iterator: Any, site: CallSite, options: dict[str, Any], gives_rows: bool) -> _Request:
    fields, depth = attributes(iterator), int(options.get("prefetch_batches", 1))
    dataset, collate = fields.get("_base_dataset"), options.get("_collate_fn")
    if type(collate).__name__ == "_PinMemoryCollateFnWrapper":
        collate = next(iter(attributes(collate).values()))
    is_own = collate is not None and type(collate).__name__ != "DefaultCollateFn"
    size, threads = 1 if gives_rows else options.get("batch_size", 256), max(1, min(depth, MOST_THREADS))
    name = attached(recorder).get(iterator) or (dataset is not None and dataset._dataset_name)
    shape = dataset is not None and marks_of(last := dataset._logical_plan.dag, tells_files_apart=False)[id(last)]
    links = [
        Link(name=name, runs_on="threads", width=width, buffer=width, per_batch=1)
        for name, width in (("batch", 1), ("format", threads), ("collate", threads), ("finalize", 1))
    ]
    description = {
        "kind": "ray",
        "title": TITLE,
        "purpose": safe_label(name) if type(name) is str else None,
        "version": str(getattr(sys.modules["ray"], "__version__", "")),
        "settings": {"batch_size": size and int(size)} | ({} if gives_rows else {PREFETCH_BATCHES.name: depth}),
        "gives_rows": gives_rows,
        "collate_fn": name_of(collate) if is_own else None,
        "split": fields.get("_output_split_idx"),
        "shape": shape or None,  # so that one line which iterates two datasets has two loaders
    }
    return _Request(site, links, description)


@probe.on_import(ITERATOR)
def _ask_for_batches(module: Any) -> Callable[[], None]:
    """By hand, since a hook cannot change an argument that is given by name. Ray gives them all so."""
    original = module.DataIterator._iter_batches

    @functools.wraps(original)
    @unseen_by_warnings
    def wrapper(iterator: Any, **options: Any) -> Any:
        found: list[_Request] = []
        if not probe.has_failed and (recorder := session.recorder()):
            probe.attempt(lambda: found.extend(_prepare(recorder, iterator, options)))
        try:
            iterable = original(iterator, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise
        if found and recorder:
            probe.attempt(attached(recorder).set, iterable, *found)
        return iterable

    return replace(module.DataIterator, "_iter_batches", wrapper)


def _prepare(recorder: Recorder, iterator: Any, options: dict[str, Any]) -> Iterator[_Request]:
    if _is_rays_own_call() or getattr(recorder.local, "ray_asks_for_rows", False):
        return
    imposed = wanted(recorder, TITLE, site := call_site())
    if PREFETCH_BATCHES.name in imposed:
        options[PREFETCH_BATCHES.name] = imposed[PREFETCH_BATCHES.name]
    yield _request(recorder, iterator, site, options, gives_rows=False)


@probe.around(ITERATOR, "DataIterator.iter_rows")
def _ask_for_rows(recorder: Recorder, iterator: Any) -> Hook:
    """Each row is then a batch, and the blocks that Ray takes them from are not."""
    if not _is_rays_own_call():
        recorder.local.ray_asks_for_rows = True
        iterable, error = yield None
        recorder.local.ray_asks_for_rows = False
        if not error:
            attached(recorder).set(iterable, _request(recorder, iterator, call_site(), {}, gives_rows=True))


@probe.instead_of(ITERATOR, "_IterableFromIterator.__iter__")
def _iterate(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(iterable: Any) -> Any:
        batches = original(iterable)
        if not probe.has_failed and (recorder := session.recorder()) and (request := attached(recorder).get(iterable)):
            timed = _timed(batches, recorder, request)
            timed.__name__, timed.__qualname__ = batches.__name__, batches.__qualname__  # type: ignore[attr-defined]
            return timed
        return batches

    return wrapper


@unseen_by_warnings
def _timed(batches: Generator[Any, None, None], recorder: Recorder, request: _Request) -> Generator[Any, None, None]:
    """A generator as Ray's is, so that dropping it stops Ray's executor at the same moment."""
    begun: list[Epoch] = []
    if session.recorder() is recorder:
        probe.attempt(lambda: begun.append(Epoch(recorder, request)))
    take = probe.wrap(batches.__next__, begun[0].wait) if begun else batches.__next__
    try:
        while True:
            yield take()
    except StopIteration:
        return
    except BaseException as error:
        drop_this_frame(error)
        raise
    finally:
        for epoch in begun:
            epoch.end()
        batches.close()


@probe.around(BATCHES, "BatchIterator.__init__")
def _begin_batching(recorder: Recorder, batcher: Any, *_: object, **options: Any) -> Hook:
    """Ray's threads know whose batches they make only by the statistics that they add to."""
    if epoch := starting_epoch(recorder):
        attached(recorder).set(batcher, epoch)
        if (statistics := options.get("stats")) is not None:
            attached(recorder).set(statistics, Batching(epoch.chain.stages, epoch.number, epoch.gives_rows))
        if (tags := options["dataset_tags"])["split_index"] is not None:
            epoch.reads(tags["dataset"])
    yield from ()


@probe.around(BATCHES, "BatchIterator.yield_batch_context")
def _count_rows(recorder: Recorder, batcher: Any, batch: Any) -> Hook:
    """Ray knows a batch's rows whatever `collate_fn` has made of them."""
    if (epoch := attached(recorder).get(batcher)) and not epoch.gives_rows:
        epoch.rows = int(batch.metadata.num_rows)
    yield from ()
