"""What a check loads, and in which order. Two runs can be compared because both follow the same plan.

A pass may be stopped anywhere, so what matters most comes first. A record of something loaded has `at`, which says
which sample it is and which seed it had; its `fields`; and what it drew from the generators.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN
from looptrace.probes.data_check.children import Record, Records, failure_in_words
from looptrace.probes.data_check.fields import fingerprints, row_hashes
from looptrace.probes.data_check.randomness import Randomness

MOST_ROWS = 30_000

_FEWEST, _DRAWN_OFTEN, _DRAWS, _MOST_SAMPLES = 4, 16, 32, 512
_LARGEST_BATCH, _MOST_CALLS = 8, 256


def _attempt(randomness: Randomness, at: list[Any], load: Callable[..., Any], *arguments: Any) -> Record:
    randomness.begin(*at)
    try:
        batch = load(*arguments)
    except Exception as error:
        return {"at": at, "raised": failure_in_words(error)}
    return {"at": at, **randomness.drawn(), "fields": fingerprints(batch)}


def by_index(load: Callable[[list[Any]], Any], keys: Sequence[Any], batch_size: int, randomness: Randomness) -> Records:
    """For a dataset that is indexed. `load` returns what the loop would get for some keys.

    Every sample is loaded under two seeds, which shows an augmentation that has been cached. A few are loaded again
    under the first seed, to learn whether the dataset agrees with itself, and under many more, to learn how they vary.
    """
    places = _spread_out(len(keys))
    yield {"length": len(keys)}

    def attempt(first: int, size: int, draw: int) -> Record:
        chosen = [places[(first + step) % len(places)] for step in range(size)]
        at = [chosen[0] if size <= width else chosen, draw]
        return _attempt(randomness, at, load, [keys[place] for place in chosen])

    # Some collate functions pair samples up, as for mixup, and some need a full batch.
    for width in sorted({1, min(2, batch_size), batch_size}):
        if not places or width == batch_size or "raised" not in attempt(0, width, -1):
            break
    often = min(_DRAWN_OFTEN, len(places))
    more_draws = ((first, draw) for draw in range(2, _DRAWS) for first in range(often))
    for first in range(len(places)):
        yield from (attempt(first, width, draw) for draw in (0, 1))
        if _FEWEST <= first + 1 < 2 * _FEWEST or first + 1 == len(places) < _FEWEST:  # with others loaded in between
            yield attempt(max(0, first + 1 - _FEWEST), width, 0) | {"is_repeat": True}
        if first + 1 == min(_FEWEST, len(places)):
            yield from [attempt(0, min(_FEWEST, batch_size), 0)] if batch_size > width else ()
            yield None
        if first % _DRAWN_OFTEN == _DRAWN_OFTEN - 1 and batch_size > width:
            yield attempt(first - _LARGEST_BATCH, min(_LARGEST_BATCH, batch_size), 0)
        if first >= often:  # A slow dataset's time is better spent on more samples.
            yield from (attempt(place, width, draw) for place, draw in itertools.islice(more_draws, 1 + first // 32))
    yield from (attempt(place, width, draw) for place, draw in more_draws)


def _spread_out(length: int) -> list[int]:
    """The first and the last, and then steps of the golden ratio, so that any number of them covers the whole."""
    steps = (int(step * 0.6180339887498949 % 1 * length) for step in range(4 * _MOST_SAMPLES))
    return list(dict.fromkeys([0, length - 1, *steps]))[: min(length, _MOST_SAMPLES)]


def calls(function: Callable[[], Any], name: str, randomness: Randomness, is_repeat: bool) -> Records:
    """For a function that returns a batch. `name` stands for its arguments."""
    for draw in range(_FEWEST if is_repeat else _MOST_CALLS):
        yield _attempt(randomness, [name, draw], function) | ({"is_repeat": True} if is_repeat else {})
        yield from [None] * (draw == _FEWEST - 1)


class Stream(NamedTuple):
    """Something that can only be iterated."""

    begin: Callable[[], Iterator[Any]]
    """Starts an epoch."""
    randomness: Randomness
    count_rows: Callable[[Any], int] = lambda _: UNKNOWN
    """How many samples an element holds, or UNKNOWN if it is one sample."""
    collate: Callable[[list[Any]], Any] | None = None
    batch_size: int = 1
    works_ahead: bool = False
    """It draws for later elements too, so seeding each element would make its values depend on timing."""
    length: int | None = None
    """Of an epoch, where a library's own reader has counted it."""

    def as_delivered(self, element: Any) -> Any:
        if self.collate is None:
            return element
        try:
            return self.collate([element])
        except Exception:  # It may need several.
            return element

    def rows_of(self, batch: Any) -> dict[str, list[str]]:
        return row_hashes(batch, None if (rows := self.count_rows(batch)) == UNKNOWN else rows)


def _elements(stream: Stream, epoch: int) -> Iterator[tuple[Record, Any]]:
    if not (stream.works_ahead and epoch):
        stream.randomness.seed("epoch", epoch)
    iterator = stream.begin()
    for position in itertools.count():
        if not stream.works_ahead:
            stream.randomness.begin(position, epoch)
        try:
            element = next(iterator)
        except StopIteration:
            return
        yield {"at": [position, epoch], **({} if stream.works_ahead else stream.randomness.drawn())}, element


def two_epochs(stream: Stream) -> Records:
    """As far as time allows. The second shows what has been cached, and whether the order changes."""
    yield {"works_ahead": stream.works_ahead, "length": stream.length}
    for epoch in (0, 1):
        lowest, rows = list[tuple[str, int, Any]](), 0
        for position, (record, element) in enumerate(_elements(stream, epoch)):
            hashes = stream.rows_of(batch := stream.as_delivered(element))
            yield record | {"rows": hashes} | ({"fields": fingerprints(batch)} if position < _MOST_SAMPLES else {})
            yield from [None] * (position == _FEWEST - 1)
            if stream.collate:
                lowest = heapq.nsmallest(
                    min(_LARGEST_BATCH, stream.batch_size), [*lowest, (repr(hashes), position, element)]
                )
            if (rows := rows + max(map(len, hashes.values()), default=1)) >= MOST_ROWS:
                return
        yield {"ended": epoch}
        if stream.collate and lowest and not epoch:  # Whatever their order, both runs collate these same elements.
            yield _attempt(stream.randomness, ["chosen", 0], stream.collate, [element for *_, element in lowest])


def opening(stream: Stream) -> Records:
    """The start of the first epoch again, to learn whether the stream agrees with itself, and some whole batches."""
    elements = _elements(stream, 0)
    for record, element in itertools.islice(elements, _FEWEST):
        yield record | {"is_repeat": True, "fields": fingerprints(stream.as_delivered(element))}
    size = min(_LARGEST_BATCH, stream.batch_size)
    for _ in range(_FEWEST):
        if stream.collate and size > 1 and len(taken := list(itertools.islice(elements, size))) == size:
            positions = [record["at"][0] for record, _ in taken]
            yield _attempt(stream.randomness, [positions, 0], stream.collate, [element for _, element in taken])
        yield None


def one_workers_share(stream: Stream, most_rows: int) -> Records:
    """Hashes of what one of the job's workers yields. The caller seeds the generators as that worker would.

    Those seeds hold for the first element, which may shuffle the shards. Every later element gets one and the same
    seed, so that a sample is augmented alike whichever worker yields it and whenever, and can be known again.
    """
    rows = 0
    for element in stream.begin():
        yield {"rows": (hashes := stream.rows_of(stream.as_delivered(element)))}
        yield None
        if (rows := rows + max(map(len, hashes.values()), default=1)) >= most_rows:
            return
        stream.randomness.seed("every element")
    yield {"ended": 0}
