"""Pools that work on blocks, simulated and held to arithmetic."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hand_built import case, cost, found, rank
from hypothesis import given
from hypothesis import strategies as st

from looptrace.plugins import WIDTHS, Setting
from looptrace.profile.graph import Blocks, Stage, Work
from looptrace.profile.model import LoaderModel
from looptrace.simulate.blocks import cut_into_blocks

BATCHES, LOAD_S = 96, 0.040


def pool(width, size, name="load", **more):
    return Stage(name, "loading", "processes", width, 2 * width + 2, blocks=Blocks(size, **more))


def simulated_seconds(graph, batches=BATCHES, step=0.001, **fields):
    class Model(LoaderModel):
        def own_stages(self, settings, spread):
            return graph

    one = rank(workers=1, batches=batches, step=step, **fields)
    loader = one.loaders[0]
    vars(loader)["model"] = Model(settings={"workers": 1})
    return loader.seconds / (1 + case(one).simulator.miss(loader))


@pytest.mark.parametrize(("width", "size", "rounds"), [(1, 8, 12), (4, 8, 3), (5, 8, 3), (8, 48, 1), (4, 0.25, 96)])
def test_an_epoch_takes_a_whole_number_of_rounds_of_blocks(width, size, rounds):
    assert simulated_seconds([pool(width, size)]) == pytest.approx(rounds * size * LOAD_S, rel=0.01)


def test_the_loop_gets_nothing_of_a_block_until_all_of_it_is_done():
    assert simulated_seconds([pool(1, BATCHES)], step=10) == pytest.approx(BATCHES * (LOAD_S + 0.010), rel=0.01)
    assert simulated_seconds([pool(1, 1)], step=10) == pytest.approx(BATCHES * LOAD_S, rel=0.01)


def test_pools_in_a_row_work_side_by_side():
    seconds = simulated_seconds([pool(1, 8), pool(1, 8, "later")], stages={"later": cost("loading", blocked=20)})
    assert seconds == pytest.approx(BATCHES * LOAD_S + 8 * 0.020, rel=0.01)


def test_each_block_pays_the_overhead():
    seconds = simulated_seconds([pool(1, 2, overhead=Work(blocked=0.020))])
    assert seconds == pytest.approx(BATCHES * LOAD_S + BATCHES / 2 * 0.020, rel=0.01)


def test_only_workers_that_are_not_yet_running_pay_to_start():
    start = {"start-up": cost("startup", blocked=1000)}
    seconds = [simulated_seconds([pool(2, 1, running=running)], stages=start) for running in (0, 1, 2)]
    assert seconds == pytest.approx([BATCHES * LOAD_S / 2 + late for late in (1.0, 0.5, 0.0)], rel=0.02)


def test_only_one_worker_is_used_during_the_ramp():
    assert simulated_seconds([pool(4, 1, ramp=1.0)]) == pytest.approx(1 + (BATCHES * LOAD_S - 1) / 4, rel=0.03)


def test_a_loop_gets_its_part_of_a_shared_pool():
    assert simulated_seconds([pool(3, 1, shared_among=2)]) == pytest.approx(BATCHES * LOAD_S / 1.5, rel=0.03)


@pytest.mark.parametrize("batches", [BATCHES, 3000])
def test_nothing_passes_a_barrier_until_all_has_reached_it(batches):
    graph = [pool(4, 6, precedes_a_barrier=True), pool(1, math.inf, "shuffle")]
    seconds = simulated_seconds(graph, batches, step=10)
    assert seconds == pytest.approx(batches * (LOAD_S / 4 + 0.010), rel=0.03)


@pytest.mark.parametrize(("width", "size", "rounds"), [(2, 100, 15), (4, 500, 2), (4, 3000, 1), (3, 5, 200)])
def test_a_long_epoch_takes_as_many_rounds_though_few_of_its_steps_are_simulated(width, size, rounds):
    assert simulated_seconds([pool(width, size)], 3000) == pytest.approx(rounds * size * LOAD_S, rel=0.1)


@pytest.mark.parametrize(("blocks", "is_found"), [(1, True), (24, False)])
def test_an_epoch_of_one_block_is_why_workers_are_idle(blocks, is_found):
    class Model(LoaderModel):
        def own_stages(self, settings, spread):
            count = BATCHES if spread else blocks
            stage = pool(min(settings["workers"], count), BATCHES / count)
            return [replace(stage, shards=count if count < settings["workers"] else None)]

        def tunable(self, settings):
            return [Setting("workers", "workers", WIDTHS)]

    one = rank(workers=min(4, blocks), step=0.001)
    vars(one.loaders[0])["model"] = Model(settings={"workers": 4})
    finding = found("idle-workers", one)
    assert bool(finding) is is_found
    assert not finding or (finding.reason, finding.advice[-10:]) == ("the data comes in only 1 block", "16 blocks.")


@given(
    st.floats(0.01, 5000) | st.just(math.inf),
    st.integers(1, 64),
    st.integers(1, 8),
    st.booleans(),
    st.sets(st.integers(0, 5000), min_size=1, max_size=200),
)
def test_every_batch_is_in_one_block(size, width, loops, precedes_a_barrier, turns):
    blocks = Blocks(size, shared_among=loops, precedes_a_barrier=precedes_a_barrier)
    cut = cut_into_blocks(blocks, width, np.array(sorted(turns)))
    assert sum(block.batches for block in cut) == len(turns)
    assert all(block.batches and block.parts and block.scale >= 0 and block.rest >= 0 for block in cut)
