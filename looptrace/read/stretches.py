"""Chooses the stretches that stand for a run too long to read whole. See "Long runs" in docs/architecture.md."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from looptrace.read.intervals import Intervals, Shares, Times
from looptrace.read.survey import EVENTS_A_MARK, WAITS_A_MARK, Survey

_FOR_EVER = 2**62
_BLOCKS, _FEWEST_BLOCKS = 32, 6
_MARGINS_IN_A_BLOCK = 4
_SLOWEST_FETCHES = 3
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Stretches:
    """The parts of a run that are read in detail, in order."""

    start: Times
    end: Times
    weight: Shares
    """For how many like it each stands."""
    with_margins: Intervals
    """What must be read for the batches that were taken in them to have their whole journeys."""

    @classmethod
    def one(cls, start: int = -_FOR_EVER, end: int = _FOR_EVER, margin: int = 0) -> "Stretches":
        first, last = np.array([start]), np.array([end])
        return cls(first, last, np.ones(1), Intervals(first - margin, last + margin))

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(self.start, self.end)

    @property
    def is_everything(self) -> bool:
        return bool(self.start[0] == -_FOR_EVER and self.end[0] == _FOR_EVER)

    def weight_at(self, times: Times) -> Shares:
        """Zero between them."""
        place = np.searchsorted(self.start, times, "right") - 1
        return np.asarray(self.weight[place] * ((place >= 0) & (times < self.end[place])))

    def seconds(self, time: Intervals) -> float:
        """How much time in the whole run these intervals stand for."""
        return float(time.covering(self.start, self.end) @ self.weight) / 1e9


def sample_weights(
    numbers: Times, sizes: np.ndarray, seconds: np.ndarray, count: int, is_certain: np.ndarray
) -> Shares:
    """Picks about `count` blocks. Returns for how many like it each stands, which is zero for one that is left out.

    This is priority sampling. A block's chance grows with its share of the batches and of the time, so a long stall
    is always picked and stands for itself alone. The draw depends only on a block's number, so ranks that train in
    step pick the same blocks. Multiples of the golden ratio, which stand in for random numbers, spread them evenly.
    """
    if (room := max(count - int(is_certain.sum()), count // 2)) >= (~is_certain).sum():
        return np.ones(len(numbers))
    mass = sizes / sizes.sum() + seconds / max(seconds.sum(), 1e-12)
    priority = np.where(is_certain, 0, mass / (1 - numbers * _GOLDEN % 1))
    threshold = np.sort(priority)[-room - 1]
    weights: Shares = np.where(priority > threshold, np.maximum(1, threshold / mass), is_certain)
    if (is_drawn := weights > 1).any():  # Together they are made to stand for exactly the number of batches there were.
        weights[is_drawn] *= (sizes.sum() - sizes @ (weights == 1)) / (sizes @ (weights * is_drawn))
    return weights


def choose_stretches(surveys: list[tuple[Survey, int]], most_records: int, lead: float) -> Stretches:
    """Each file's survey comes with what to add to its clock. `lead` adds to what they show of work done ahead."""
    if (records := sum(survey.records for survey, _ in surveys)) <= most_records:
        return Stretches.one()
    marks, margin = _marks(surveys, lead)
    per_mark = records / len(marks)
    # A power of two, so that ranks whose files differ a little in size still cut their runs at the same batches.
    step = 2 ** math.ceil(math.log2(max(most_records / _BLOCKS / per_mark / 1.5, _MARGINS_IN_A_BLOCK * margin)))
    count = max(_FEWEST_BLOCKS, int(most_records / per_mark / (step + 2 * margin)))
    firsts = np.arange(0, len(marks), step)
    edges = np.append(marks[firsts], marks[-1])
    is_certain = np.zeros(len(firsts), bool)
    is_certain[np.searchsorted(edges[1:-1], [*_notable_times(surveys), *marks[-1 - margin :]], "right")] = True
    sizes = np.diff(firsts, append=len(marks)).astype(float)
    weights = sample_weights(np.arange(len(firsts)), sizes, np.diff(edges).astype(float), count, is_certain)
    if weights.all():
        return Stretches.one()
    chosen, bounds = firsts[weights > 0], np.concatenate([[-_FOR_EVER], marks[1:], [_FOR_EVER]])
    start, end, early, late = (bounds[(chosen + by).clip(0, len(marks))] for by in (0, step, -margin, step + margin))
    return Stretches(start, end, weights[weights > 0], Intervals.from_arrays(early, late))


def _marks(surveys: list[tuple[Survey, int]], lead: float) -> tuple[Times, int]:
    """The times at which the run may be cut, and how many of them a batch's journey may span."""
    loop, shift = max(surveys, key=lambda pair: pair[0].waits)
    if loop.waits >= _BLOCKS * WAITS_A_MARK:
        ahead = lead + max(survey.lead for survey, _ in surveys)
        return np.sort(np.concatenate(loop.wait_marks)) + shift, math.ceil(ahead / WAITS_A_MARK) + 1
    largest, shift = max(surveys, key=lambda pair: pair[0].events)
    margin = 1 + (largest.events // EVENTS_A_MARK // loop.waits if loop.waits else 0)
    return np.sort(np.concatenate(largest.event_marks)) + shift, margin


def _notable_times(surveys: list[tuple[Survey, int]]) -> list[int]:
    """The run's start and each loader's, the first failure, and the slowest fetches."""
    starts = [time + shift for survey, shift in surveys for time in survey.first_waits.values()]
    failures = sorted(survey.first_failure + shift for survey, shift in surveys if survey.first_failure)
    slowest = sorted(
        ((survey.longest_fetch, shift) for survey, shift in surveys if survey.longest_fetch[0]), reverse=True
    )
    return [-_FOR_EVER, *starts, *failures[:1], *(start + shift for (_, start), shift in slowest[:_SLOWEST_FETCHES])]
