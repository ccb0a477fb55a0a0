"""The spans of a thread that calls a loader: its steps, its waits, and what it does inside each wait."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from looptrace.attach.library import Stage
from looptrace.attach.looks import Loader
from looptrace.attach.spans.estimate import Array, Estimate, estimate
from looptrace.attach.spans.passes import Pass
from looptrace.attach.spans.sheet import Sheet, Spans
from looptrace.format import UNKNOWN, Kind, Outcome

_IN_A_CALL = [stage for stage in Stage if Stage.STEP < stage <= Stage.OVERHEAD]
_RESTING = (Stage.WAITING, Stage.COLLECT, Stage.OUTPUT, Stage.IDLE)
_PLAIN = {Stage.RECEIVE: Kind.RECEIVE, Stage.COLLECT: Kind.COLLECT, Stage.PIN: Kind.PIN, Stage.OUTPUT: Kind.OUTPUT}
_SHORTEST_NS = 1000


@dataclass(eq=False)
class Calls:
    """One epoch's. Each unit is a step, and then a call that ends with the unit."""

    loader: Loader
    key: str
    of: Pass
    costs: Estimate
    sizes: dict[int, int] = field(default_factory=dict)
    """Of the batches that were seen being loaded."""

    def __post_init__(self) -> None:
        order = _IN_A_CALL.copy()
        if self.loader.takes_first:
            order.insert(order.index(Stage.COLLECT), order.pop(order.index(Stage.OUTPUT)))
        lengths = np.column_stack([self.costs.of(stage).sum(axis=1) for stage in order])
        # Every call takes some time, and one that feeds does so every time, though no look may have caught it.
        lengths[:, order.index(Stage.FEED if self.loader.description.feeds else Stage.OVERHEAD)] += _SHORTEST_NS
        self._order, self._left = order, np.column_stack([np.cumsum(lengths[:, ::-1], 1)[:, ::-1], 0 * lengths[:, 0]])
        self.end = self.costs.edges[1:].copy()
        self.is_shown = self.of.is_delivered
        self.is_shown[-1] = self.of.has_ended and self.of.is_delivered.any()

    @property
    def start(self) -> Array:
        return self.between(Stage.PREPARE)[0]

    def between(self, first: Stage, last: Stage | None = None) -> tuple[Array, Array, Array]:
        """In each call: when the first stage begins, when the last ends, and the amounts of all that lies between."""
        since, until = self._order.index(first), self._order.index(last or first) + 1
        return (
            self.end - self._left[:, since],
            self.end - self._left[:, until],
            self.costs.of(*self._order[since:until]),
        )


def calls_of(loader: Loader, key: str, passes: list[Pass]) -> list[Calls]:
    costs = estimate([each.series for each in passes], _RESTING)
    return [Calls(loader, key, each, own) for each, own in zip(passes, costs, strict=True)]


def take_turns(all_calls: list[Calls]) -> None:
    """Each loader's calls were estimated alone, and one thread cannot be in two at once. The earlier one gives way."""
    end = np.concatenate([calls.end[calls.is_shown] for calls in all_calls])
    length = end - np.concatenate([calls.start[calls.is_shown] for calls in all_calls])
    order = np.argsort(end, kind="stable")
    so_far = np.cumsum(length[order])
    end[order] = np.minimum.accumulate((end[order] - so_far)[::-1])[::-1] + so_far
    for calls, own in zip(all_calls, np.split(end, np.cumsum([x.is_shown.sum() for x in all_calls])), strict=False):
        calls.end[calls.is_shown] = own


def write_calls(sheet: Sheet, calls: Calls, usual_size: int) -> None:
    loader, of, track = calls.loader, calls.of, calls.loader.caller
    batches, is_delivered, description = of.batches, of.is_delivered, loader.description
    sizes = np.full(len(batches), usual_size)
    for batch, size in calls.sizes.items():
        sizes[batches == batch] = size

    def add(kind: Kind, timing: tuple[Array, Array, Array], where: Array = is_delivered, **fields: Any) -> None:
        spans = Spans(kind, track.tid, {"loader": calls.key}, *timing, of.number, batches)._replace(**fields)
        sheet.add(track, spans, where & (spans.end > spans.start))

    is_first, is_last = np.arange(len(batches)) == of.skipped, np.arange(len(batches)) == len(batches) - 1
    start, end, amounts = calls.between(Stage.PREPARE, Stage.SPAWN)
    if of.skipped:  # So that its time holds as many steps as waits.
        start[is_first] = end[is_first] = calls.costs.edges[:-1][is_first] - 1
    add(Kind.PREPARE, (start, np.maximum(end, start + is_first), amounts), calls.is_shown, batch=UNKNOWN)
    waits = calls.between(Stage.SAMPLER, Stage.OVERHEAD)
    add(Kind.WAIT, waits, size=sizes)
    add(Kind.WAIT, waits, is_last & calls.is_shown & of.is_exhausted, outcome=Outcome.EXHAUSTED)
    steps = np.append(calls.costs.edges[0], calls.end[:-1]), calls.start, calls.costs.of(Stage.STEP, Stage.IDLE)
    add(Kind.STEP, steps, calls.is_shown & (batches > 0), batch=batches - 1)
    add(Kind.SHUTDOWN, calls.between(Stage.SHUTDOWN), calls.is_shown, batch=UNKNOWN)

    # The sampler runs as far ahead as the workers do, so an epoch's first call draws several batches at once.
    drawn = np.where((batches == 0) & bool(description.ahead), UNKNOWN, batches + description.ahead)
    is_drawn = is_delivered & ((drawn < batches[-1]) | (not of.is_exhausted))
    add(Kind.SAMPLER, calls.between(Stage.SAMPLER), is_drawn, batch=drawn, size=usual_size)
    for stage, kind in _PLAIN.items():
        add(kind, calls.between(stage))
    if description.feeds:
        add(Kind.FEED, calls.between(Stage.COLLECT, Stage.FEED))
    collate_start, collate_end, _ = calls.between(Stage.COLLATE)
    serial = (n for n, source in enumerate(description.facts.get("sources", ())) if not source.get("parallel"))
    add(
        Kind.FETCH,
        calls.between(Stage.FETCH, Stage.COLLATE),
        subject={"loader": calls.key, "source": next(serial, None)},
        size=sizes,
        collate_start=np.where(collate_end > collate_start, collate_start, 0),
        others=calls.costs.others,
    )
    for stage in _IN_A_CALL:
        sheet.mark(track, loader, stage, *(edge[calls.is_shown] for edge in calls.between(stage)[:2]))
