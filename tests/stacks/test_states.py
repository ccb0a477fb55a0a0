"""What each thread was doing, on each version of Python."""

import sys

import polars as pl
import pytest
from sampling import at, commonest, every_python, python, sampled

from looptrace.read.stack_stages import staged


@every_python
def test_states_and_what_blocks(version, tmp_path):
    run = sampled("states.py", cwd=tmp_path, interpreter=python(version))
    stacks = staged(run.capture)
    assert run.capture.no_stacks is None and run.capture.problems == []
    blockers = {
        "sleep": "a sleep",
        "lock": "a lock",
        "pipe": "a pipe",
        "file": str(tmp_path / "fifo"),
        "socket": f"a socket to 127.0.0.1:{run.said['port']}",
        "child": "a child process",
    }
    for mark, blocker in blockers.items():
        rows = at(stacks, "states.py", mark)
        assert (commonest(rows, "state"), commonest(rows, "blocked_on")) == ("blocked", blocker)
    assert commonest(at(stacks, "states.py", "gc"), "state") == "gc"
    assert commonest(at(stacks, "states.py", "gil"), "state") == "waiting-for-gil"
    assert commonest(at(stacks, "states.py", "spins"), "state") in ("running", "waiting-for-core")
    assert not commonest(at(stacks, "states.py", "spins"), "is_outside_the_gil")
    assert commonest(released := at(stacks, "states.py", "released"), "is_outside_the_gil")
    assert commonest(released, "blocked_on") is None
    assert commonest(at(stacks, "states.py", "unicode"), "function") == "naïve_名前"
    assert 1e9 < at(stacks, "states.py", "sleep")["weight"].sum() < 3e9


def test_threads_that_share_a_core_mostly_wait_for_it(tmp_path):
    stacks = at(staged(sampled("crowded.py", cwd=tmp_path, interpreter=sys.executable).capture), "crowded.py", "spins")
    assert commonest(stacks, "state") == "waiting-for-core"
    assert stacks.filter(pl.col("state") == "running").height


@pytest.mark.needs("cc")
def test_a_native_thread_is_seen_in_calls_that_are_shorter_than_a_round(tmp_path):
    run = sampled("visitor.py", cwd=tmp_path, interpreter=sys.executable)
    seen = {mark: at(staged(run.capture), "visitor.py", mark)["weight"].sum() / 1e9 for mark in ("first", "second")}
    assert all(0.4 * run.said[mark] < seen[mark] < 2 * run.said[mark] for mark in seen), (seen, run.said)
