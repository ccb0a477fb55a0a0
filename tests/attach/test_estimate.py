"""Costs are recovered from looks at a thread whose true timeline is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace.attach.library import Description, Position, Sighting, Stage, View
from looptrace.attach.looks import Loader, Look, Track
from looptrace.attach.sources import loader_line
from looptrace.attach.spans.estimate import BLOCKED, CPU, FIRST, LAST, USUAL, Series, edges_of, estimate, spread_by_kind
from looptrace.attach.spans.passes import passes_of

MS = 1e6
CYCLE = (Stage.STEP, True), (Stage.STEP, False), (Stage.WAITING, False), (Stage.RECEIVE, True)


def watched(milliseconds, interval, seed=0):
    """`milliseconds` has a row for each batch, and a column for each part of CYCLE."""
    lengths = np.ravel(milliseconds) * MS
    ends, is_ready = np.cumsum(lengths), np.tile([ready for _, ready in CYCLE], len(milliseconds))
    times = np.cumsum(np.random.default_rng(seed).uniform(0.6, 1.4, int(2 * ends[-1] / MS / interval)) * interval * MS)
    times = np.append(0, times[times < ends[-1]])
    parts, cpu = (
        np.searchsorted(ends, times, "right"),
        np.interp(times, [0, *ends], [0, *np.cumsum(lengths * is_ready)]),
    )
    stages = np.array([CYCLE[part % 4][0] for part in parts])
    looks = [
        Look(t, Sighting(s), None, is_ready[p], c, 0) for t, s, p, c in zip(times, stages, parts, cpu, strict=True)
    ]
    edges = edges_of(times, parts // 4, -1, ends[-1], len(milliseconds))
    (costs,) = estimate([Series(looks, stages, edges, np.full(len(milliseconds), USUAL))], [Stage.WAITING])
    return costs


@pytest.mark.parametrize("period", [0.3, 3, 30, 300])
def test_the_same_shares_however_many_batches_lie_between_two_looks(period):
    count = int(20_000 / period)
    noise = np.random.default_rng(1).uniform(0.8, 1.2, (count, 4))
    costs = watched(np.array([0.2, 0.1, 0.6, 0.1]) * period * noise, interval=10)
    step, waiting, receiving = (
        costs.of(x).sum(axis=0) / 20_000 / MS for x in (Stage.STEP, Stage.WAITING, Stage.RECEIVE)
    )
    found = step[CPU], step[BLOCKED], waiting[BLOCKED], receiving[CPU]
    assert found == pytest.approx((0.2, 0.1, 0.6, 0.1), abs=0.025)


def test_batches_that_are_alike_do_not_seem_to_vary():
    steps = watched(np.tile([2, 0, 11, 0], (1500, 1)), interval=10).of(Stage.STEP).sum(axis=1) / MS
    assert steps.mean() == pytest.approx(2, rel=0.05)
    assert steps.std() < 0.2


def test_one_slow_batch_keeps_its_own_cost():
    milliseconds = np.tile([2.0, 0, 3, 0], (1000, 1))
    milliseconds[400, 0] = 300
    steps = watched(milliseconds, interval=10).of(Stage.STEP).sum(axis=1) / MS
    assert steps[400] == pytest.approx(300, rel=0.05)
    assert np.delete(steps, 400).max() < 5


def test_a_first_batch_gets_its_time_though_few_looks_fall_in_each_epoch():
    lengths, kinds = np.array([60, 3, 3, 3, 20]) * MS, np.array([FIRST, USUAL, USUAL, USUAL, LAST])
    random, epochs = np.random.default_rng(0), []
    for _ in range(200):
        times = np.arange(random.uniform(0, 40 * MS), lengths.sum(), 40 * MS)
        units = np.searchsorted(lengths.cumsum(), times)
        looks = [Look(time, Sighting(Stage.WAITING), None, False, 0, 0) for time in times]
        epochs.append(Series(looks, units * 0, edges_of(times, units, 0, lengths.sum(), 5), kinds))
    even, spread = (np.mean([np.diff(x.edges) for x in each], axis=0) for each in (epochs, spread_by_kind(epochs)))
    assert spread == pytest.approx(lengths, abs=2.5 * MS) and even != pytest.approx(lengths, abs=5 * MS)


@pytest.mark.parametrize("found_after", [0, 10, 25])
def test_an_epoch_is_as_long_as_the_others_though_its_iterator_was_found_late(found_after):
    loader = Loader(View(), Description({}, 0), Track(1, 1, False), 1, ("train.py", 1))
    for time in np.arange(3, 2100, 15):  # Each epoch has 30 batches of 20 ms, and then 100 ms go to something else.
        epoch, batch = divmod(time // 20, 35)
        loader.caller.looks.append(look := Look(time * MS, Sighting(Stage.STEP), None, True, 0, 0))
        if (found_after if epoch == 1 else 0) <= batch <= 30:
            loader.note(look, Position(epoch, batch, total=30))
    edges = [each.series.edges for each in passes_of(loader, lambda look: Stage.STEP, is_still_going=False)]
    assert np.array([(each[0], each[-1]) for each in edges]) / MS == pytest.approx(
        np.array([(0, 620), (700, 1320), (1400, 2020)]), abs=25
    )


def test_a_count_that_leaps_or_falls_is_doubted():
    loader = Loader(View(), Description({}, 0), Track(1, 1, False), 1, ("train.py", 1))
    for delivered in (290, 295, 300):
        loader.note(Look(delivered * MS, Sighting(Stage.STEP), None, True, 0, 0), Position(0, delivered))
    assert [count for count in (12, 300, 304, 310, 8962) if loader.could_reach(Position(0, count))] == [300, 304, 310]


@given(st.lists(st.tuples(*[st.floats(0.01, 60)] * 4), min_size=1, max_size=60), st.floats(0.5, 40), st.integers(0, 9))
def test_each_units_stages_add_up_to_its_length(milliseconds, interval, seed):
    costs = watched(np.array(milliseconds), interval, seed)
    assert (np.diff(costs.edges) > 0).all()
    assert costs.of(*Stage).min() >= 0
    assert costs.of(*Stage).sum(axis=1) == pytest.approx(np.diff(costs.edges), rel=1e-4, abs=100)


SOURCE = """\
def train(given):
    loader = torch.utils.data.DataLoader(data)
    twice = DataLoader(data)
    twice = DataLoader(other)
    for epoch in range(3):
        for batch in tqdm(enumerate(loader)):
            step(batch)
    for batch in twice:
        step(batch)
    for batch in given:
        step(batch)
    for pair in zip(loader, DataLoader(other)):
        step(pair)
given = DataLoader(data)
"""


@pytest.mark.parametrize(("line", "built_at"), [(6, 2), (7, 2), (8, None), (10, None), (12, None), (1, None)])
def test_a_loader_is_placed_where_it_is_built_only_if_that_is_certain(line, built_at):
    assert loader_line(SOURCE, line) == built_at
