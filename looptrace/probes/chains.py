"""What loaders that pass elements down a chain of stages have in common. Their probes only find the stages."""

import functools
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypedDict

from looptrace.format import UNKNOWN, Kind
from looptrace.probes import data_check
from looptrace.probes.batch_sizes import samples_in
from looptrace.probes.callers import CallSite
from looptrace.probes.failures import note_failure
from looptrace.probes.loop import Loader, Loop, is_under_no_grad
from looptrace.probes.periods import settings_to_record
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder
from looptrace.record.timing import Arguments, Call, timed

_FETCH = Kind.FETCH


class Link(TypedDict, total=False):
    """One stage, as the loader's note describes it. They are listed from the source to the loop."""

    name: str
    runs_on: str
    """"caller", "threads", "processes" or "prefetcher"."""
    width: int
    buffer: int
    """In elements."""
    buffer_unit: int
    """How many elements each unit of the buffer's setting stands for, where that is not one."""
    has_any_order: bool
    """Its elements' indices are the dataset's, and not their positions in the epoch."""
    per_batch: float
    """How many of its elements go into a batch."""
    settings: dict[str, str]
    """The names of the loader's settings that give its "width", "buffer" and "ordered"."""
    ordered: bool
    whole_batches: bool
    """Its spans time a batch each, and not an element."""


class Chain(Loop):
    """One such loader, over all its epochs."""

    def __init__(self, recorder: Recorder, site: CallSite, links: list[Link], **description: Any) -> None:
        super().__init__(recorder, Loader(recorder, site, sources=links, no_grad=is_under_no_grad(), **description))
        self.site = site
        self.stages = [recorder.subject(loader=self.loader.key, source=number) for number in range(len(links))]
        self.epoch, self.batch, self.is_busy = -1, 0, False
        self.has_ended, self._batch_size = True, description["settings"]["batch_size"]
        self.iterator: Callable[[], object] = lambda: self
        self._loads_in_the_wait = next((n for n, link in enumerate(links) if is_timed_by_the_loop(link)), None)

    def serve(self, iterator: object) -> None:
        self.recorder.attached.set(iterator, self)
        self.iterator = weakref.ref(iterator)

    def next_epoch(self) -> None:
        self.epoch, self.batch, self.has_ended = self.epoch + 1, 0, False
        self.forget_step()

    def check_data(self, begin: Callable[[], Iterator[Any]], source: object) -> None:
        """Call this before each epoch. Under --check-data, children then iterate `begin()` once, ahead of the job."""
        if data_check.is_due(self.recorder, self.loader.key):
            from looptrace.probes.data_check.streams import check_batches

            works_ahead = any(link["runs_on"] != "caller" for link in self.loader.facts["sources"])
            check_batches(self.recorder, self.loader, begin, source, works_ahead)

    def begin_epoch(self) -> Generator[None, tuple[Any, BaseException | None], Any]:
        """A hook for the call that starts an epoch. It returns that call's result."""
        self.next_epoch()
        event = self.enter(Kind.PREPARE, self.epoch)
        result, error = yield None
        self.leave(event, error)
        return result

    def wait(self) -> Hook:
        if self.is_busy:
            return
        if self.epoch < 0:
            self.next_epoch()
        recorder, epoch, batch, fetch = self.recorder, self.epoch, self.batch, None
        event, self.is_busy = self.enter(Kind.WAIT, epoch, batch), True
        if self._loads_in_the_wait is not None:
            fetch = recorder.begin(Kind.FETCH, self.stages[self._loads_in_the_wait], epoch, batch)
        data, error = yield None
        self.is_busy, size = False, 0 if error else samples_in(data, self._batch_size)
        if fetch:
            fetch.end(error, size)
        if error:
            self.has_ended = isinstance(error, StopIteration)
            self.leave(event, error)
        else:
            self.deliver(event, epoch, batch, size, data)
            self.batch += 1

    def load(self, link: int = 0, index: int = UNKNOWN) -> Hook:
        """A hook for the call in which a link loads one element. `timed_elements` does the same at less cost."""
        index = index if type(index) is int and 0 <= index < 2**31 else UNKNOWN
        event = self.recorder.begin(Kind.FETCH, self.stages[link], self.epoch, index)
        _, error = yield None
        event.end(error, 0 if error else 1)
        note_failure(self.recorder, error)


def is_timed_by_the_loop(link: Link) -> bool:
    return link["runs_on"] == "caller" and link.get("whole_batches", False)


def chain_for(recorder: Recorder, site: CallSite, links: list[Link], **description: Any) -> Chain:
    """A loader that one line builds again in the same way, as for each epoch, counts as one."""
    family: list[Chain] = recorder.shared.setdefault("chains", {}).setdefault((site, repr((links, description))), [])
    if chain := next((chain for chain in family if chain.has_ended or chain.iterator() is None), None):
        return chain
    family.append(Chain(recorder, site, links, **description))
    return family[-1]


def begin_iteration(recorder: Recorder, loader: Any, site: CallSite, links: list[Link], **description: Any) -> Hook:
    """A hook for a loader's `__iter__`. Afterwards `recorder.attached` has the chain for it and for its iterator."""
    links = settings_to_record(recorder, loader, [Link(has_any_order=True) | link for link in links])
    size = round(links[0]["per_batch"])
    chain = chain_for(recorder, site, links, settings={"batch_size": size if size > 1 else None}, **description)
    recorder.attached.set(loader, chain)
    chain.check_data(lambda: iter(loader), loader)
    if (iterator := (yield from chain.begin_epoch())) is not None:
        chain.serve(iterator)


Place = tuple[int, int, int]
"""An element's stage as a subject, its epoch, and its index or UNKNOWN."""


class LoadingElements:
    """The timing of a function that loads one element. record/native/elements.cpp has its shortcut."""

    __slots__ = ("_place_of",)

    def __init__(self, place_of: Callable[..., Place | None]) -> None:
        self._place_of = place_of

    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        if not (place := self._place_of(recorder, *arguments)):
            return None
        subject, epoch, index = place
        event = recorder.begin(_FETCH, subject, epoch, index)
        if recorder.loading is not None:
            recorder.loading.add(event)
        return arguments, recorder, event

    def end(self, call: Call, element: object, error: BaseException | None) -> None:
        _, recorder, event = call
        if recorder.loading:
            recorder.loading.discard(event)
        if error is None:
            event.end(None, 1)
        else:
            event.end(error, 0)
            note_failure(recorder, error)


def timed_elements(probe: Probe, load: Callable[..., Any], place_of: Callable[..., Place | None]) -> Callable[..., Any]:
    """Wraps a function that loads one element. `place_of` gets the recorder and its positional arguments."""
    wrapper = timed(probe, load, LoadingElements(place_of))
    return functools.update_wrapper(wrapper, load, updated=()) if hasattr(load, "__code__") else wrapper


class InStage:
    """A `place_of` for the elements of one stage."""

    __slots__ = ("chain", "number", "subject")

    def __init__(self, chain: Chain, number: int) -> None:
        self.chain, self.number, self.subject = chain, number, chain.stages[number]

    def __call__(self, *_: object) -> Place:
        return self.subject, self.chain.epoch, UNKNOWN


class InItsOwnStage:
    """A `place_of` for a method of objects that have an `InStage` attached."""

    def __call__(self, recorder: Recorder, owner: object, *_: object) -> Place | None:
        stage: InStage | None = recorder.attached.get(owner)
        return (stage.subject, stage.chain.epoch, UNKNOWN) if stage else None
