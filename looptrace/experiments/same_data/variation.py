"""Compares how samples vary under augmentation, for two runs that use their random numbers differently.

Each sample's draws are shuffled between the runs many times, which shows how large a difference chance alone gives.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from looptrace.experiments.same_data.closeness import Fingerprint

Draws = list[tuple[list[Fingerprint], list[Fingerprint]]]
"""For each sample, its loads in the first run and as many in the second."""

_SHUFFLES, _MOST_SAMPLES, _MOST_DRAWS = 200, 32, 64
_BEYOND_CHANCE, _WITHIN_CHANCE = 7.0, 3.5  # standard deviations
_ENOUGH_SAMPLES, _ENOUGH_DRAWS = 12, 16
_NOTABLE_SHIFT, _NEGLIGIBLE_SHIFT, _NOTABLE_RATIO, _NEGLIGIBLE_RATIO = 0.1, 0.1, 1.3, 1.15

_FEATURES: dict[str, Callable[[Fingerprint], Any]] = {
    "level": lambda each: each["picture"]["means"] if "picture" in each else [each["mean"]],
    "spread": lambda each: [each["spread"]],
    "values": lambda each: np.divide(each["sums"], math.sqrt(math.prod(each["shape"]))),
}


class _Test(NamedTuple):
    shift: float
    """The mean squared distance between the runs' means, less what chance gives."""
    shift_error: float
    log_ratio: float
    """Of the second run's variance to the first's."""
    log_ratio_error: float
    between_samples: float
    """The variance of the samples' own means."""


def _test(draws: Draws, feature: str) -> _Test | None:
    random, shifts, variances, means = np.random.default_rng(0), [], [], []
    for first, second in sorted(draws, key=lambda pair: -len(pair[0]))[:_MOST_SAMPLES]:
        loads = first[:_MOST_DRAWS] + second[:_MOST_DRAWS]
        rows = [_FEATURES[feature](each) for each in loads if "sums" in each]
        if len(rows) < max(4, len(loads)) or len(set(map(len, rows))) > 1 or not np.isfinite(rows).all():
            continue
        orders = [np.arange(len(rows)), *(random.permutation(len(rows)) for _ in range(_SHUFFLES))]
        halves = np.array(rows)[np.array(orders)].reshape(len(orders), 2, len(rows) // 2, -1)
        shifts.append(np.diff(halves.mean(axis=2), axis=1)[:, 0])
        variances.append(halves.var(axis=2).sum(axis=2))
        means.append(halves[0, 0].mean(axis=0))
    if not shifts:
        return None
    are_alike = len(set(map(len, means))) == 1
    if feature == "level" and are_alike:  # A change of colour moves every sample the same way.
        shifts = [np.mean(shifts, axis=0)]
    shift = np.mean([np.square(each).sum(axis=1) for each in shifts], axis=0)
    ratio = np.diff(np.log(np.sum(variances, axis=0) + 1e-300))[:, 0]
    between = float(np.var(means, axis=0).sum()) if are_alike else 0.0
    return _Test(shift[0] - shift[1:].mean(), shift[1:].std(), ratio[0], ratio[1:].std(), between)


def clear_difference(draws: Draws) -> str | None:
    """One that is beyond chance, and too large to come of decoding or rounding."""
    spreads = [each["spread"] for first, _ in draws for each in first if "spread" in each]
    notable = (_NOTABLE_SHIFT * float(np.mean(spreads))) ** 2 if spreads else 0.0
    sayings = {
        "level": "has another mean",
        "spread": "has another spread",
        "values": "has other values",
    }
    for feature, saying in sayings.items():
        if (test := _test(draws, feature)) is None:
            continue
        if test.shift > max(_BEYOND_CHANCE * test.shift_error, notable):
            return f"{saying}, on average over its random draws"
        if abs(test.log_ratio) > max(_BEYOND_CHANCE * test.log_ratio_error, math.log(_NOTABLE_RATIO)):
            return f"varies {'more' if test.log_ratio > 0 else 'less'} from one load to the next"
    return None


def is_the_same_noise(draws: Draws) -> bool:
    """Whether both add as much noise to the same values. That can be shown only of noise that leaves them known."""
    tests = [_test(draws := _well_drawn(draws), feature) for feature in _FEATURES]
    if not all(tests) or (values := tests[-1]) is None:
        return False
    is_within_chance = all(
        test.shift <= _BEYOND_CHANCE * test.shift_error and abs(test.log_ratio) <= _WITHIN_CHANCE * test.log_ratio_error
        for test in filter(None, tests)
    )
    is_shift_bounded = values.shift + 3 * values.shift_error <= _NEGLIGIBLE_SHIFT**2 * values.between_samples
    is_ratio_bounded = abs(values.log_ratio) + 2 * values.log_ratio_error <= math.log(_NEGLIGIBLE_RATIO)
    return is_within_chance and is_shift_bounded and is_ratio_bounded


def have_the_same_outcomes(draws: list[tuple[list[Any], list[Any]]]) -> bool:
    """Whether each sample takes the same few forms in both runs, as under a flip, and each about as often."""
    counts = [(Counter(first), Counter(second)) for first, second in _well_drawn(draws)]
    if not counts or any(old.keys() != new.keys() for old, new in counts):
        return False
    chi_squared = sum((old[form] - new[form]) ** 2 / (old[form] + new[form]) for old, new in counts for form in old)
    freedom = sum(len(old) - 1 for old, _ in counts)
    return bool(chi_squared <= freedom + _WITHIN_CHANCE * math.sqrt(2 * freedom))


def _well_drawn(draws: list[tuple[list[Any], list[Any]]]) -> list[tuple[list[Any], list[Any]]]:
    """Empty if there are too few to show that anything is the same."""
    kept = [pair for pair in draws if len(pair[0]) >= _ENOUGH_DRAWS]
    return kept if len(kept) >= _ENOUGH_SAMPLES else []
