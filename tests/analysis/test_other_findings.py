"""Findings that rest on the launcher's readings, or on how a process ended."""

import signal

import pytest
from constructed import ns, run_of, steady

from looptrace.format import Gauge, Kind, Outcome


def series(run, pid, gauge, values):
    for number, value in enumerate(values):
        time = 5 + number * (run.end - 5) / (len(values) - 1)
        run.launcher.reading(time, pid, gauge, value)
        run.launcher.reading(time, pid, Gauge.THREADS, 1)


def leave_open(run, index):
    """Worker 1 begins a batch, finishes one sample, and never returns from the next."""
    worker = run.jobs[0].worker_files[1]
    block = worker.block([run.end - 2, run.end - 1], [index - 1, index], 0)
    worker.event(Kind.FETCH, run.end - 2, 0, 0, 61, value=block, outcome=Outcome.OPEN)
    return worker


def test_a_death_names_the_worker_the_signal_and_the_sample(tmp_path):
    run = run_of(tmp_path, cpu=1)
    worker = leave_open(run, 777)
    run.jobs[0].main.note("worker-exit", pid=worker.pid, status=-signal.SIGKILL, time=ns(run.end))
    message = run.findings()["worker-died"]["message"]
    assert all(part in message for part in ("Worker 1", str(worker.pid), "SIGKILL", "sample 777"))


@pytest.mark.parametrize("status", [0, -signal.SIGTERM])
def test_workers_that_are_sent_home_did_not_die(tmp_path, status):
    run = run_of(tmp_path, cpu=1)
    run.jobs[0].main.note("worker-exit", pid=leave_open(run, 777).pid, status=status, time=ns(run.end))
    assert not {"worker-died", "worker-stalled"} & set(run.findings())


def test_a_hang_names_the_sample(tmp_path):
    run = run_of(tmp_path, cpu=1)
    leave_open(run, 555)
    run.end += 60_000
    stall = run.findings()["worker-stalled"]
    assert (stall["evidence"]["index"], round(stall["evidence"]["seconds"])) == (555, 60)


@pytest.mark.parametrize(
    ("private", "shared", "is_copying"),
    [
        ([10, 60, 110, 160], [500, 450, 400, 350], True),
        ([10, 60, 110, 160], [500, 499, 499, 498], False),  # a buffer or a cache
        ([10, 45, 80, *[80] * 20], [500, 465, 430, *[430] * 20], False),  # the first batches reuse inherited heap
        ([10, 11, 90, 91], [500, 499, 420, 419], False),  # one pass of the garbage collector
    ],
)
def test_memory_growth_needs_inherited_pages_to_be_copied(tmp_path, private, shared, is_copying):
    run = run_of(tmp_path, cpu=5, private=10e6)
    for worker in run.jobs[0].worker_files:
        series(run, worker.pid, Gauge.PRIVATE, [1e6 * size for size in private])
        series(run, worker.pid, Gauge.SHARED_DIRTY, [1e6 * size for size in shared])
    assert ("memory-growth" in run.findings()) == is_copying


@pytest.mark.parametrize(("peak", "is_pressed"), [(0.95e9, True), (0.3e9, False)])
def test_shm_pressure(tmp_path, peak, is_pressed):
    run = run_of(tmp_path, cpu=1)
    run.launcher.reading(50, 0, Gauge.SHM_USED, peak)
    assert ("shm-pressure" in run.findings()) == is_pressed


@pytest.mark.parametrize(("counts", "leaks"), [([20, 220, 420, 620], True), ([20, 400, 401, 400], False)])
def test_descriptors_leak_only_if_they_keep_rising(tmp_path, counts, leaks):
    run = run_of(tmp_path, cpu=1)
    series(run, run.jobs[0].main.pid, Gauge.DESCRIPTORS, counts)
    assert ("descriptor-leak" in run.findings()) == leaks


@pytest.mark.parametrize("warms_up", [True, False])
def test_a_cold_cache_is_one_that_later_epochs_do_not_pay_for(tmp_path, warms_up):
    reads = iter(range(10**6))
    run = run_of(
        tmp_path, epochs=2, persistent=True, cpu=0.1, blocked=lambda _: 0 if warms_up and next(reads) >= 240 else 8
    )
    for worker in run.jobs[0].worker_files:
        series(run, worker.pid, Gauge.DISK_READ, [min(n, 9 if warms_up else 10) * 1e7 for n in range(11)])
    assert ("cold-cache" in run.findings()) == warms_up


def test_overhead_is_named_when_it_outweighs_loading(tmp_path):
    assert "per-item-overhead" in run_of(tmp_path / "a", cpu=0.001, receive=0.5, step=steady(0.1)).findings()
    assert "per-item-overhead" not in run_of(tmp_path / "b", cpu=1, receive=0.5, step=steady(0.1)).findings()
