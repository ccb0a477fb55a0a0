"""The budget's account, and the recorder's memory, without any library."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import looptrace
from looptrace.format import Shared
from looptrace.launch.folder import RunFolder
from looptrace.observe.live.job import LiveJob
from looptrace.record import session
from looptrace.record.budget import Budget, budget_in_bytes
from looptrace.record.control import Control
from looptrace.record.imports import start_tracing


@given(st.lists(st.integers(4096, 200_000), max_size=40))
def test_claims_never_pass_the_budget_and_none_follows_a_refusal(sizes):
    budget = Budget(memoryview(bytearray(Control.initial_content({"budget": 10**6})[: 8 * Shared.OPTIONS])).cast("q"))
    answers = [budget.claim(size) for size in sizes]
    granted = sum(size for size, is_granted in zip(sizes, answers, strict=True) if is_granted)
    assert granted <= 10**6
    assert answers == sorted(answers, reverse=True)
    assert (bool(budget.thinned_at), bool(budget.spent_at)) == (granted > 500_000, not all(answers))


@pytest.mark.parametrize(
    ("typed", "size"), [("500MB", 5e8), ("1.5 GiB", 1.5 * 2**30), ("2g", 2e9), (10**7, 1e7), (2e9, 2e9), ("1e8", 1e8)]
)
def test_a_budget_is_read_as_people_type_it(typed, size):
    assert budget_in_bytes(typed) == size


@pytest.mark.parametrize("typed", ["lots", "500", "-1GB", "1e99", True])
def test_a_budget_that_is_no_size_is_refused(typed):
    with pytest.raises(looptrace.LooptraceError, match="from 1MB to 1000TB"):
        looptrace.trace(budget=typed)


def test_memory_and_disk_stop_growing_while_the_live_view_goes_on(tmp_path):
    def record(names):
        for name in names:
            with looptrace.span(f"step {name}"):
                pass

    folder = RunFolder(tmp_path / "run", "test", {"budget": 10**6})
    start_tracing(str(folder.capture))
    try:
        record(range(12_000))
        tracemalloc.start()
        record(range(12_000, 60_000))
        grown = tracemalloc.get_traced_memory()[0]
        newest = [next(tail.newest_events()) for tail in LiveJob([folder.capture]).tails()]
        sizes = [path.stat().st_size for path in folder.capture.rglob("*.ltc")]
    finally:
        tracemalloc.stop()
        session.stop()
        folder.release()
    assert grown < 20_000
    assert len(sizes) == 2 and max(sizes) < 1_200_000
    assert len(newest) == 1 and newest[0].start > folder.control.budget.spent_at > 0
