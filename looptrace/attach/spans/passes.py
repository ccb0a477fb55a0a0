"""A loader's epochs as they were watched: when each batch reached the caller, and how each epoch began and ended."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from looptrace.attach.library import Stage
from looptrace.attach.looks import Epoch, Loader, Look
from looptrace.attach.spans.estimate import (
    FIRST,
    IN_PART,
    LAST,
    USUAL,
    Array,
    Series,
    edges_of,
    spread_by_kind,
    times_of,
)

_FEWEST_ROUNDS_TO_TRIM, _FEWEST_EPOCHS_TO_COMPARE = 3, 4


@dataclass(eq=False)
class Pass:
    """Unit `n` of its series ends as batch `first + n` is delivered. The last unit is what followed the last batch."""

    number: int
    epoch: Epoch
    series: Series
    first: int
    skipped: int
    """How many units at its start are left out, because it was under way when we came."""
    has_ended: bool
    is_exhausted: bool

    @property
    def batches(self) -> Array:
        return self.first + np.arange(len(self.series.kinds))

    @property
    def is_delivered(self) -> Array:
        units = np.arange(len(self.series.kinds))
        return np.asarray((units >= self.skipped) & (units < units[-1]))

    def batch_of(self, tasks: Array) -> Array:
        """In a stream, a task that finds its worker's part used up brings no batch."""
        pairs = [
            (position.task, position.task - position.delivered) for _, position in self.epoch.seen if position.task
        ]
        if not pairs:
            return tasks
        seen, empty = np.array(pairs).T
        # A task's number rises a moment before the count of batches does, so the least difference from then on holds.
        empty = np.minimum.accumulate(empty[::-1])[::-1]
        return np.asarray(tasks - empty[np.minimum(np.searchsorted(seen, tasks), len(seen) - 1)])


def passes_of(loader: Loader, stage_of: Callable[[Look], Stage], is_still_going: bool) -> list[Pass]:
    """`is_still_going` says whether its process was, when we stopped watching."""
    times = times_of(loader.caller.looks)
    counts = [_counts(epoch) for epoch in loader.epochs]
    # So many batches can go by unseen between an epoch's last look and its end.
    reach = 2 * max(1, *(np.diff(each).max(initial=0) for each in counts))
    longest = max((each[-1] for each in counts[:-1]), default=0)
    found, batch_time = [], _batch_time(loader.epochs, counts)
    for number, (epoch, seen) in enumerate(zip(loader.epochs, counts, strict=True)):
        looks, total = [look for look, _ in epoch.seen], _total(epoch)
        if number and seen[0] > reach / 2:
            # Its iterator was found late, as happens where the loop seldom waits. It began at the usual pace.
            began = max(looks[0].time - seen[0] * batch_time, loader.epochs[number - 1].seen[-1][0].time)
            earlier = slice(np.searchsorted(times, began, "right"), np.searchsorted(times, looks[0].time))
            guessed = np.interp(times[earlier], [began, looks[0].time], [0, seen[0]]).astype(int)
            looks, seen = loader.caller.looks[earlier] + looks, np.append(guessed, seen)
        is_current = epoch is loader.epochs[-1] and bool(loader.handle or not is_still_going)
        has_ended = not is_current or (seen[-1] == total and stage_of(looks[-1]) in (Stage.STEP, Stage.SHUTDOWN))
        length = longest if total is None else total
        last = length if has_ended and seen[-1] <= length <= seen[-1] + reach - 1 else seen[-1]
        was_under_way = number == 0 and seen[0] > 0 and not loader.caller.is_new
        first = seen[0] if was_under_way else 0
        stages = np.array(list(map(stage_of, looks)))
        kept = _until_its_end(looks, stages, seen - first) if has_ended else len(looks)
        begin, end = _around(times, looks[0].time, looks[kept - 1].time)
        edges = edges_of(times_of(looks[:kept]), seen[:kept] - first, begin, end, last - first + 1)
        kinds = np.full(last - first + 1, USUAL)
        kinds[0], kinds[-1] = IN_PART if was_under_way else FIRST, LAST if has_ended else IN_PART
        is_exhausted = has_ended and (last == total or not loader.description.foresees_end or reach > 2)
        series = Series(looks[:kept], stages[:kept], edges, kinds)
        found.append(Pass(number, epoch, series, first, int(was_under_way), has_ended, is_exhausted))
    if len(found) >= _FEWEST_EPOCHS_TO_COMPARE:
        for each, series in zip(found, spread_by_kind([each.series for each in found]), strict=True):
            each.series = series
    _keep_whole_rounds(found)
    return found


def _counts(epoch: Epoch) -> Array:
    counts = np.maximum.accumulate([position.delivered for _, position in epoch.seen])
    return np.asarray(counts if (total := _total(epoch)) is None else np.minimum(counts, total))


def _batch_time(epochs: list[Epoch], counts: list[Array]) -> float:
    """The mean from one batch to the next, while the iterator was in sight."""
    followed = sum(epoch.seen[-1][0].time - epoch.seen[0][0].time for epoch in epochs)
    return followed / max(1, sum(int(each[-1] - each[0]) for each in counts))


def _total(epoch: Epoch) -> int | None:
    return next((position.total for _, position in reversed(epoch.seen) if position.total), None)


def _around(times: Array, first: int, last: int) -> tuple[float, float]:
    """An epoch reaches halfway to its thread's looks on either side."""
    before, after = int(np.searchsorted(times, first)) - 1, int(np.searchsorted(times, last, "right"))
    return (first + times[max(0, before)]) / 2 - 1, (last + times[min(len(times) - 1, after)]) / 2 + 1


def _until_its_end(looks: list[Look], stages: Array, units: Array) -> int:
    """How many looks belong to an epoch whose iterator may have been kept long after it."""
    last = int(np.searchsorted(units, units[-1]))
    if len(calls := np.flatnonzero(stages[last:] != Stage.STEP)):
        return last + int(calls[-1]) + 1
    usual_step = (stages[:last] == Stage.STEP).sum() / max(1, units[-1])
    return len(looks) if len(looks) - last <= 2 * usual_step + 2 else last + max(1, round(usual_step))


def _keep_whole_rounds(passes: list[Pass]) -> None:
    """Workers that keep in step deliver in bursts, so a rate is true only over a whole number of their rounds."""
    (only, *more), workers = passes, len(passes[0].epoch.workers)
    if only.skipped and workers and not more and (count := only.is_delivered.sum()) >= _FEWEST_ROUNDS_TO_TRIM * workers:
        only.skipped += count % workers
