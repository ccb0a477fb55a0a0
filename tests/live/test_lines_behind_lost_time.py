"""Costs that are paid once, and batches that get no step, are traced to the user's lines."""

import pytest
from running import SCRIPTS, traced

from looptrace.reduce.run import profile_run

SCRIPT = SCRIPTS / "losing_time.py"


def place(remark):
    (number,) = (n for n, line in enumerate(SCRIPT.read_text().splitlines(), 1) if line.endswith(f"# {remark}"))
    return str(SCRIPT), number


@pytest.fixture(scope="module")
def loaders(tmp_path_factory):
    run = traced(SCRIPT.name, cwd=tmp_path_factory.mktemp("lost-time"), flags=["--no-report"])
    found = {}
    for loader in sorted(profile_run(run.folder).job.loaders, key=lambda loader: loader.place):
        found.setdefault(loader.name.partition(" ")[0], loader)
    return found


@pytest.mark.parametrize(
    ("title", "line", "caller"),
    [("Resumed", "reads a record", "drops a record"), ("Indexed", "builds the index", "asks for the index")],
)
def test_a_cost_that_is_paid_once_has_its_line_and_caller(loaders, title, line, caller):
    loader = loaders[title]
    first = loader.first_use
    assert (first.line, first.caller, first.place) == (place(line), place(caller), place(caller))
    assert first.waited > 1 and not loader.read_ahead
    assert loader.seconds_per_sample * loader.samples < first.waited


def test_a_pause_at_the_end_of_a_stream_has_its_line_and_is_each_workers(loaders):
    loader = loaders["Pauses"]
    assert loader.stream_end.line == place("closes the stream")
    assert loader.seconds_once("stream-end") == pytest.approx(1, rel=0.3)
    assert loaders["Resumed"].stream_end is None


@pytest.mark.parametrize(("title", "line"), [("Counted", "counts"), ("Twin", "counts a twin")])
def test_a_loader_that_is_counted_by_loading_it(loaders, title, line):
    empty = loaders[title].empty_steps
    assert (empty.place, empty.is_counting, empty.is_catching_up) == (place(line), True, False)
    assert empty.seconds > 0.1


def test_batches_that_are_kept_for_later_are_not_wasted(loaders):
    assert loaders["Kept"].empty_steps.share == 0


def test_the_line_that_skips_batches_is_not_the_one_that_made_the_iterator(loaders):
    empty = loaders["Skipped"].empty_steps
    assert (empty.place, empty.drained_epochs) == (place("catches up"), 0)
