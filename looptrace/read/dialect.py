"""What reading must ask a loader's library: how its notes look, and how its spans and threads fit together."""

import functools
from typing import Any, ClassVar, NamedTuple

import polars as pl

from looptrace import plugins
from looptrace.read.tables import Loader, Process


class Tables(NamedTuple):
    """A run's tables while they are put together. `Capture` describes their columns."""

    spans: pl.DataFrame
    samples: pl.DataFrame
    lanes: pl.DataFrame
    left_out: pl.DataFrame
    """Counts of the events that were not read, in a run that is read only in part. See `left_out.py`."""
    processes: list[Process]
    """All of the launch's, by their ids."""


class Thread(NamedTuple):
    """What is known of a thread when its lane is named."""

    os_name: str
    kinds: set[str]
    """Of its spans."""
    pool_index: int | None
    """What its work items say its place in a pool is."""
    claimed_by: Loader | None
    """The one loader that said it made this thread."""


class Part(NamedTuple):
    """The part that a thread plays."""

    role: str
    name: str
    loader: Loader | None = None
    pool_index: int | None = None


class Dialect:
    """The defaults suit a probe that gives each span its own loader, epoch and batch. `LoaderTrace` extends this."""

    loader_fields: ClassVar[dict[str, Any]] = {}
    """The shapes, as in `notes.py`, of the fields that its reader relies on in a `loader` note."""
    topics: ClassVar[dict[str, dict[str, Any]]] = {}
    """The same for notes on topics of its own. Those that name a `loader` are added to that loader's facts."""
    span_labels: ClassVar[dict[str, str]] = {}
    """What the timeline calls its spans, by kind, where that is not the usual name."""
    works_by_element: ClassVar[bool] = False
    """Its fetches time one element each, and whatever follows its last pool runs as the loop asks for a batch."""
    dispatch_names_worker: ClassVar[bool] = False
    """The value of a dispatch is the id of the worker that the batch went to."""

    @classmethod
    def batches_ahead(cls, loader: Loader) -> float:
        """How far its loading may be ahead of the loop, where its own numbering of batches does not show that."""
        return 0.0

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        """Give the spans of these loaders the epoch and batch that the loop knows them by."""
        return tables

    @classmethod
    def index(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        """Fill in `index` and `index_in_batch` for spans that work on one sample. Spans are in order by now."""
        return tables

    @classmethod
    def part_of(cls, thread: Thread, loaders: list[Loader]) -> Part | None:
        """If it is one of the library's own threads. `loaders` are the library's, in that thread's process."""
        return None


@functools.cache
def dialect_of(kind: str) -> type[Dialect]:
    library = plugins.library_of(kind)
    return library.module("reader").Reader if library else Dialect


@functools.cache
def dialects() -> dict[type[Dialect], str]:
    """Of every installed library, each with its kind."""
    return {dialect_of(library.kind): library.kind for library in plugins.installed() if library.kind}


def by_dialect(loaders: list[Loader]) -> dict[type[Dialect], list[Loader]]:
    found: dict[type[Dialect], list[Loader]] = {}
    for loader in loaders:
        found.setdefault(dialect_of(loader.kind), []).append(loader)
    return found
