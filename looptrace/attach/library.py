"""What a library's `outside.py` says about its frames and objects. See "Adding a loader" in docs/extending.md."""

import importlib.util
import re
from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from looptrace import plugins

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap, Object


class Stage(IntEnum):
    """What a thread is doing. A call to a loader passes through its stages in this order."""

    STEP = 0  # the caller's own code, between two batches
    PREPARE = auto()  # starting an epoch
    SPAWN = auto()
    SAMPLER = auto()
    WAITING = auto()  # for the worker that has the next batch
    RECEIVE = auto()
    COLLECT = auto()  # waiting for workers that each have a part of it
    FETCH = auto()
    COLLATE = auto()
    FEED = auto()  # handing inputs to native operators
    PIN = auto()
    OUTPUT = auto()  # waiting for those operators
    SHUTDOWN = auto()
    OVERHEAD = auto()  # anything else inside the library
    STARTUP = auto()  # a worker that has yet to ask for work
    IDLE = auto()  # a worker or a helper that has none


class Role(Enum):
    CALLER = auto()
    """It is inside a call to a loader."""
    WORKER = auto()
    SENDER = auto()
    """It passes its worker's batches on."""
    HELPER = auto()
    """It works on each batch in the caller's process, as a pinning thread does."""
    POOLED = auto()
    """It loads whichever batch is next in a queue that it shares. Whenever it is not seen doing that, it is idle."""


class Call(NamedTuple):
    file: str
    function: str
    """With its class, from Python 3.11."""

    @property
    def name(self) -> str:
        return self.function.rpartition(".")[2]


class Place(NamedTuple):
    """All that follows from a thread's calls alone. It is worked out once for each sequence of calls."""

    role: Role
    stage: Stage
    depths: dict[str, int]
    """Of the frames whose variables the library wants to read, under names of its own."""


class Frames(Protocol):
    tid: int

    def address(self, depth: int | None, name: str) -> int:
        """Zero if the variable is not bound. It is cheaper than reading the object."""

    def variable(self, depth: int | None, name: str) -> "Object": ...


class Sighting(NamedTuple):
    """What one thread was doing at one moment."""

    stage: Stage
    handle: int = 0
    """For a caller: the address of the iterator or pipeline that it is calling."""
    task: int | None = None
    """For a worker: the library's number for the batch that it is on."""
    size: int | None = None
    """The samples in that batch."""
    sample: int | None = None
    """The index of the one that it is loading."""
    loaded: int | None = None
    """For a stream, how many of them it has loaded."""
    source: int = 0
    takes_first: bool = False
    """This call takes its batch before it feeds the next one in."""
    pool: int = 0
    """For a thread in a pool: the `pool` of the loader that it is loading for."""
    is_ending: bool = False
    """This call ends an epoch, and brings no batch."""


class Description(NamedTuple):
    facts: dict[str, Any]
    """The fields of its `loader` note, with at least a title and settings."""
    data: int = 0
    """The address of its dataset, which tells it from a loader that is otherwise alike."""
    ahead: int = 0
    """How many batches are dealt to its workers before the loop asks for them."""
    deals_batches: bool = True
    """Its workers take turns to build whole batches. Otherwise each works on a part of every batch."""
    feeds: bool = False
    """Each call feeds inputs to native operators."""
    foresees_end: bool = False
    """Its `Position` gives an epoch's length shortly before the end."""
    notes: tuple[tuple[str, dict[str, Any]], ...] = ()
    """Further notes about it, each with its topic."""
    pool: int = 0
    """If threads or child processes in a pool load for it, any number that their sightings can also give."""


class Position(NamedTuple):
    """How far a loader has got."""

    epoch: object
    """Anything that changes when an epoch begins."""
    delivered: int
    """Batches, in this epoch."""
    data: int = 0
    """As in `Description`. A new iterator often lies where the last one did."""
    task: int | None = None
    """The number of the next batch's task, where some tasks bring no batch."""
    total: int | None = None
    spent_workers: frozenset[int] = frozenset()
    """The ids of those whose part of a stream has run out."""


class Crew(NamedTuple):
    """Ids are the job's own, which in a container are not the host's."""

    workers: Sequence[int] = ()
    """Their pids, in the order of their worker ids."""
    helpers: Sequence[int] = ()


class View:
    """Each library's `outside.py` has a subclass named `Outside`. It must read nothing but the library's own values."""

    kind: ClassVar[str]
    thread_names: ClassVar[str | None] = None
    """A regular expression for what the system calls the threads that load, which anybody may read."""
    handle_types: ClassVar[str | None] = None
    """One for the names of the classes that `describe` takes."""
    wrapper_titles: ClassVar[tuple[str, ...]] = ()
    """Those of other libraries' loaders that this one puts around its own, and that are therefore left out."""

    def __init__(self, watch: Sequence[str] = ()) -> None:
        """`watch` holds the names given to --watch."""

    def place(self, calls: Sequence[Call]) -> Place | None:
        """Outermost first, and without those that a forked process has from its parent."""
        raise NotImplementedError

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        raise NotImplementedError

    def describe(self, heap: "Heap", handle: int) -> Description | None:
        """None if no such object is there, or it is only half made."""
        raise NotImplementedError

    def position(
        self, heap: "Heap", handle: int, description: Description, sighting: Sighting | None
    ) -> Position | None:
        """`sighting` is given if its thread is calling it just now. None once the object has gone."""
        raise NotImplementedError

    def crew(self, heap: "Heap", handle: int) -> Crew:
        return Crew()

    def doubt(self, title: str, stages: Sequence[Stage]) -> str | None:
        """Why a loader that was seen in these stages, look after look, has batches that cannot be counted."""
        return None

    def collective(self, calls: Sequence[Call]) -> str | None:
        """The name of the call in which a rank waits for the others, if it is in one."""
        return None


def views(watch: Sequence[str] = ()) -> list[View]:
    """Of every library that has one. A view comes before any that it refines, and those with no loaders come last."""
    libraries = sorted(plugins.installed(), key=lambda library: not library.title)
    having = (each for each in libraries if importlib.util.find_spec(f"{each.package}.outside"))
    found = [library.module("outside").Outside(watch) for library in having]
    return sorted(found, key=lambda view: View in type(view).__bases__)


def depth_of(calls: Sequence[Call], files: "re.Pattern[str]", *names: str, start: int = 0) -> int | None:
    """Of the outermost call to one of these functions."""
    found = (at for at in range(start, len(calls)) if calls[at].name in names and files.search(calls[at].file))
    return next(found, None)
