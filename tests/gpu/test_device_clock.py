"""looptrace's clock for a GPU, on the stand-in and in virtual time, so that every figure is exact."""

import sys
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_in import IN_USE, Graph, Peers
from virtual_time import Bench, OnTheStandIn, constructed

from looptrace.observe.gpus import maybe_visible
from looptrace.probes import device
from looptrace.probes.device.choice import jobs_gpu
from looptrace.probes.device.clock import DeviceClock
from looptrace.simulate.groups import simulators_of

MS = 1e-3
steady, varying = constructed.steady, constructed.varying


def idle_with(bench, waits_under, trains_under, each_step=lambda number: None):
    """Each step queues 20 ms and each wait takes 25, so the GPU loses 5."""
    for number in range(30):
        bench.switch_to(waits_under)
        bench.wait(25 * MS)
        waits_under.copy()
        bench.switch_to(trains_under)
        trains_under.launch(20 * MS)
        each_step(number)
    assert bench.gpu.faults == []
    return bench.idle


@pytest.mark.parametrize("waits_under", ["default", "side", "external"])
@pytest.mark.parametrize("trains_under", ["default", "side", "own"])
def test_the_stream_that_trains_is_timed_whichever_is_current_in_the_wait(waits_under, trains_under):
    gpu = (bench := Bench()).gpu
    streams = {"side": gpu.draw_stream(), "own": gpu.draw_stream(-1), "external": gpu.external_stream(2**40)}
    idle = idle_with(bench, streams.get(waits_under, gpu.default), streams.get(trains_under, gpu.default))
    assert idle[3:] == pytest.approx([5 * MS] * 26, abs=0.15 * MS)


def test_a_long_copy_on_another_stream_hides_no_wait():
    def save(number):
        if number == 10:
            bench.switch_to(checkpoints)
            checkpoints.launch(10.0)

    checkpoints = (bench := Bench()).gpu.draw_stream()
    assert idle_with(bench, bench.gpu.default, bench.gpu.default, save)[1:] == pytest.approx(
        [5 * MS] * 28, abs=0.15 * MS
    )


def test_a_stream_that_the_job_may_have_destroyed_is_never_touched():
    def borrow_a_stream(number):
        if number < 10:
            bench.switch_to(borrowed)
        borrowed.is_destroyed = number >= 9

    borrowed = (bench := Bench()).gpu.external_stream(2**40)
    assert len(idle_with(bench, bench.gpu.default, bench.gpu.default, borrow_a_stream)) == 29


def test_a_capture_of_which_torch_knows_nothing_is_left_alone():
    bench = Bench()
    idle_with(bench, bench.gpu.default, bench.gpu.default)
    bench.switch_to(bench.gpu.draw_stream())
    (graph := Graph(bench.gpu)).begin()
    bench.wait(MS)
    graph.end()
    assert len(idle_with(bench, bench.gpu.default, bench.gpu.default)) == 59


def never_idle(bench, seconds, steps_queued=5):
    """The host is held by the queue, at a point of the step that tells it nothing of the GPU's timer."""
    ends = []
    for _ in range(round(seconds / 0.2)):
        bench.wait(MS)
        bench.gpu.default.launch(0.2, kernels=1)
        ends.append(bench.gpu.default.recent[-1].end)
        bench.now = max(bench.now, ends[-steps_queued] - 0.1 if len(ends) >= steps_queued else 0)
    return np.abs(bench.errors)


@pytest.mark.parametrize("drift", [100e-6, -100e-6])
def test_a_rank_whose_gpu_never_runs_dry_keeps_to_the_hosts_clock(drift):
    assert never_idle(Bench(is_a_rank=True, drift=drift), 600).max() < 0.2 * MS


def test_a_job_of_one_rank_is_given_no_stream():
    never_idle(bench := Bench(), 10)
    assert list(bench.gpu.streams) == [0]


def test_a_stream_that_is_stuck_behind_the_jobs_work_is_not_believed():
    (bench := Bench(is_a_rank=True, drift=20e-6)).gpu.has_one_queue = True
    assert never_idle(bench, 200).max() < 20e-6 * 200 + 0.1 * MS


@given(st.floats(-2e-4, 2e-4), st.integers(0, 2**32), st.booleans())
def test_waits_stay_in_order_and_in_place_whatever_the_pace(drift, seed, is_a_rank):
    bench, random = Bench(is_a_rank, drift=drift), np.random.default_rng(seed)
    for waiting, working in random.lognormal(-2, 1.5, (60, 2)):
        bench.wait(waiting)
        bench.gpu.default.launch(working, kernels=1)
    edges = [edge for _, _, start, end, _ in bench.written for edge in (start, end)]
    lasted = bench.now - constructed.ORIGIN / 1e9
    assert edges == sorted(edges) and np.abs(bench.errors).max(initial=0) < abs(drift) * lasted + 0.1 * MS


@pytest.mark.parametrize("tail", [None, 3])
def test_ranks_meetings_are_seen_to_the_end_of_a_long_job(tmp_path, tail):
    """The second rank is late by 30 ms in each step of 80."""

    def rank(number, drift):
        costs = {"workers": 1, "blocked": steady(20 * number), "device": 50, "tail": tail, "batches": 1500}
        return OnTheStandIn(rank=number, drift=drift, peers=peers, steps_queued=4, **costs)

    peers = Peers(2)
    job = constructed.job_of(constructed.Run(tmp_path, *constructed.in_step(rank(0, 1e-4), rank(1, -6e-5))).save())
    first = min(job.loaders, key=lambda loader: loader.rank)
    assert simulators_of(job)[first].held_by_peers(first) == pytest.approx(1500 * 0.03, rel=0.05)


NEVER_SYNCHRONISES = {
    "short": {"batches": 40},
    "killed": {"batches": 60, "ends_well": False},
    "with a graph's deep queue": {"batches": 1500, "steps_queued": 250},
    "in epochs": {"epochs": 4, "workers": 2, "start_up": 200},
    "with uneven steps": {"batches": 200, "step_on_device": varying(18, 0.5)},
    "starved": {"batches": 150, "blocked": varying(8)},
}


@pytest.mark.parametrize("name", NEVER_SYNCHRONISES)
def test_a_loop_that_never_synchronises_is_simulated_truly(tmp_path, name):
    costs = {"workers": 1, "blocked": steady(3), "device": 20, "step": steady(2)} | NEVER_SYNCHRONISES[name]
    run = constructed.Run(tmp_path, job := OnTheStandIn(**costs).act())
    assert abs(run.loaders()[0]["self_check"]["error"]) < 0.05
    truth = OnTheStandIn(**costs | {"workers": 4}).act().rate / job.rate
    assert run.predicted(num_workers=4)["gain"] == pytest.approx(truth, rel=0.05)


def test_a_faster_step_also_shortens_the_queue_that_is_left_at_the_end(tmp_path):
    costs = {"workers": 1, "blocked": steady(3), "batches": 80}
    run = constructed.Run(tmp_path, job := OnTheStandIn(device=20, **costs).act())
    truth = OnTheStandIn(device=10, **costs).act().rate / job.rate
    assert run.predicted({"step": 2})["gain"] == pytest.approx(truth, rel=0.05)


@pytest.mark.parametrize(
    ("allocator", "contexts", "memory", "present", "chosen"),
    [
        ("native", {0}, {}, None, None),  # it has only pinned memory
        ("native", {0, 1}, {0: 10, 1: 1000}, None, 1),
        ("native", {0, 1}, {0: 1000, 1: 1100}, 0, 0),
        ("pluggable", set(), {}, None, None),
        ("pluggable", {0}, {}, None, 0),
        ("pluggable", {0, 1}, {}, 0, 1),
    ],
)
def test_the_jobs_own_gpu_is_chosen(allocator, contexts, memory, present, chosen):
    gpu = (bench := Bench()).gpu
    gpu.allocator, gpu.contexts, gpu.memory = allocator, contexts, memory
    assert jobs_gpu(bench.torch, present) == chosen


def test_a_job_that_moves_to_another_gpu_is_followed(monkeypatch):
    bench = Bench()
    monkeypatch.setitem(sys.modules, "torch", bench.torch)
    monkeypatch.setattr(device, "_read_at_the_end", lambda clock: None)
    bench.recorder.local = local = types.SimpleNamespace(device=DeviceClock(bench.recorder, bench.torch, 0))
    bench.gpu.contexts.add(0)
    assert device.begin_wait(bench.recorder, 3) and local.device.index == IN_USE


ALIKE, MIXED = ["H100"] * 3, ["T400", "H100", "H100"]


@pytest.mark.parametrize(
    ("listed", "models", "order", "visible"),
    [
        (None, MIXED, None, "abc"),
        ("0", ALIKE, None, "a"),
        ("0", MIXED, None, "abc"),  # CUDA's first is the fastest, and NVML does not say which that is
        ("0", MIXED, "PCI_BUS_ID", "a"),
        ("GPU-c, 1", ALIKE, None, "bc"),
        ("2,-1,0", ALIKE, None, "c"),
        ("", ALIKE, None, ""),
        ("MIG-a", ALIKE, None, ""),
    ],
)
def test_cudas_numbers_are_taken_for_nvmls_only_where_they_agree(listed, models, order, visible):
    variables = {"CUDA_VISIBLE_DEVICES": listed, "CUDA_DEVICE_ORDER": order}
    environment = {name: value for name, value in variables.items() if value is not None}
    assert maybe_visible([f"GPU-{x}-0" for x in "abc"], models, environment) == {f"GPU-{x}-0" for x in visible}
