"""The C++ library under the sanitizers, worked by driver.cpp."""

import errno
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from running import execute
from sanitizers import ADDRESS, FIXED_ADDRESSES, THREAD, build_library, compile_with

from looptrace.format import CONTROL_FILE, VERSION, Kind, Outcome, Shared, Stream
from looptrace.read.files import EVENT, read_file
from looptrace.record.control import Control

pytestmark = pytest.mark.needs("g++", "setarch")
HERE = Path(__file__).parent
BATCHES, ROUNDS = 4 * 1000, 20  # as in driver.cpp


@dataclass
class Driven:
    stdout: str
    files: dict
    control: Control


@pytest.fixture(scope="module", params=[ADDRESS, THREAD])
def driver(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    library = build_library(request.param, folder)
    compile_with(request.param, "-shared", HERE / "dali.cpp", "-o", "libdali.so", cwd=folder)
    linking = ["-L.", "-ldali", library, f"-Wl,-rpath,{folder}"]
    compile_with(request.param, HERE / "driver.cpp", *linking, "-o", "driver", cwd=folder)
    return folder / "driver"


@pytest.fixture
def drive(driver, tmp_path):
    def run(scenario, **options):
        (tmp_path / CONTROL_FILE).write_bytes(Control.initial_content(options))
        variables = {
            "NVTX_INJECTION64_PATH": str(driver.with_name("libdali_threads.so")),
            "ASAN_OPTIONS": "detect_stack_use_after_return=1",
            "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=50",
        }
        done = execute([*FIXED_ADDRESSES, driver, scenario, VERSION], tmp_path, variables, timeout=120)
        assert (done.status, done.stderr) == (0, ""), done.stderr
        files = {path.stem: read_file(path) for path in tmp_path.glob("*.ltc")}
        return Driven(done.stdout, files, Control(str(tmp_path)))

    return run


def events_of(file):
    return np.concatenate([np.empty(0, EVENT), *file.chunks(Stream.EVENTS)])


def count(file):
    """Events by kind, operator and outcome."""
    operators = {0: None} | {note["id"]: note["operator"] for note in file.about("subject")}
    rows = events_of(file)[["kind", "subject", "outcome"]].tolist()
    return Counter((Kind(kind), operators[subject], Outcome(outcome)) for kind, subject, outcome in rows)


def test_every_event_of_many_threads_is_recorded_once(drive):
    file = drive("many-threads").files["main"]
    assert count(file) == {
        (Kind.OPERATOR, "Decoder", Outcome.DONE): BATCHES,
        (Kind.OPERATOR_TASK, "Decoder", Outcome.DONE): 2 * BATCHES,
        (Kind.OPERATOR_TASK, "Decoder", Outcome.RAISED): BATCHES,
        (Kind.DECODE, "Decoder", Outcome.DONE): 2 * BATCHES,
    }
    assert set(events_of(file)["tid"]) == {note["tid"] for note in file.about("thread")}
    assert file.damage is None


def test_odd_names_deep_nesting_and_a_stray_pop_do_no_harm(drive):
    assert count(drive("odd-ranges").files["main"]) == {
        (Kind.OPERATOR, "x" * 200, Outcome.DONE): 1,
        (Kind.OPERATOR, '"a\\ \ufffd', Outcome.DONE): 1,
        (Kind.READER_WAIT, None, Outcome.DONE): 32,
        (Kind.READ, None, Outcome.DONE): 1,
    }


def test_events_that_outlive_their_file_still_end(drive):
    files = drive("restarting").files
    assert len(files) == ROUNDS
    for file in files.values():
        counts = count(file)
        assert counts[Kind.READ, None, Outcome.DONE] == 1
        assert counts[Kind.OPERATOR_TASK, "Decoder", Outcome.DONE] >= 2
        assert Outcome.OPEN not in events_of(file)["outcome"] and file.damage is None


def test_a_forked_child_writes_only_to_its_own_file(drive):
    driven = drive("forking")
    assert count(driven.files.pop("main")) == {
        (Kind.READ, None, Outcome.DONE): int(driven.stdout),
        (Kind.OPERATOR, "Forker", Outcome.OPEN): ROUNDS,
    }
    assert len(driven.files) == ROUNDS
    for file in driven.files.values():
        assert events_of(file)[["kind", "tid"]].tolist() == [(Kind.READ, file.pid)]


def test_a_process_may_exit_while_its_threads_record(drive):
    assert count(drive("exiting").files["main"])[Kind.OPERATOR, "Decoder", Outcome.DONE] >= 1000


def test_near_the_budget_events_are_merged_and_the_total_is_exact(drive):
    driven = drive("many-reads", budget=3_000_000)  # enough for all of them, but they pass half of it
    events = events_of(driven.files["main"])
    assert len(events) < events["count"].clip(1).sum() == 10 * BATCHES
    assert set(events["outcome"]) == {Outcome.DONE} and not driven.control.words[Shared.SPENT_AT]


def assert_stopped_cleanly(file):
    assert 0 < count(file)[Kind.OPERATOR, "Decoder", Outcome.DONE] < BATCHES
    assert Outcome.OPEN not in events_of(file)["outcome"] and file.damage is None


def test_the_work_goes_on_when_the_budget_is_spent(drive):
    driven = drive("many-threads", budget=100_000)
    assert_stopped_cleanly(driven.files["main"])
    assert events_of(driven.files["main"]).nbytes < 100_000
    assert driven.control.words[Shared.SPENT_AT] and not driven.control.write_errno


def test_the_work_goes_on_when_the_file_cannot_grow(drive):
    driven = drive("failing-file")
    assert_stopped_cleanly(driven.files["main"])
    assert driven.control.write_errno == errno.EFBIG


def test_a_start_that_fails_leaves_the_earlier_file_recording(drive):
    files = drive("refusing").files
    assert {name: count(file) for name, file in files.items()} == {"main": {(Kind.READ, None, Outcome.DONE): 1}}
