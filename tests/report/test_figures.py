"""The arithmetic behind the outputs, against slow and obvious versions of it."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace.report.counters import averaged
from looptrace.report.html.statistics import distribution
from looptrace.report.nesting import crossing_spans


@given(st.lists(st.integers(0, 10**12), min_size=1))
def test_a_distribution_counts_everything_and_its_percentiles_were_seen(durations):
    found = distribution(np.array(durations), np.ones(len(durations)))
    assert sum(found["counts"]) == len(durations) and min(found["counts"]) >= 0
    for share in (50, 90, 99):
        assert found[f"p{share}"] == sorted(durations)[math.ceil(share * len(durations) / 100) - 1]


@given(st.dictionaries(st.integers(0, 99), st.integers(0, 9), min_size=1), st.sampled_from([1, 4, 10, 100]))
def test_averaging_a_counter_weighs_by_time(changes, steps):
    points = pl.DataFrame(sorted(changes.items()), {"time": pl.Int64, "value": pl.Float64}, orient="row")
    held = list(itertools.accumulate(range(100), lambda value, time: changes.get(time, value), initial=0))[1:]
    assert averaged(points, 0, 100, steps)["value"].to_list() == pytest.approx(np.reshape(held, (steps, -1)).mean(1))


@given(st.lists(st.tuples(st.sampled_from(["span", "step"]), st.integers(0, 40), st.integers(1, 25)), max_size=8))
def test_what_stays_on_a_thread_nests(free):
    bars = [("wait", 5, 20), ("fetch", 7, 18), ("wait", 25, 35), *((kind, at, at + long) for kind, at, long in free)]
    spans = pl.DataFrame(bars, ["kind", "start", "end"], orient="row").with_row_index("span").with_columns(lane=0)
    samples = pl.DataFrame({"start": [8, 12], "end": [12, 17]}).with_columns(lane=0, span=pl.lit(1, pl.UInt32))
    moved = crossing_spans(spans, samples)
    assert min(moved, default=3) >= 3
    staying = [bar[1:] for number, bar in enumerate(bars) if number not in moved] + [(8, 12), (12, 17)]
    assert not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(staying, 2))
