import dataclasses
from pathlib import Path

import pytest
from running import untraced

pytestmark = pytest.mark.needs("torch")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return untraced("blocks.py", cwd=tmp_path_factory.mktemp("blocks"))


def counts(run, folder):
    summary = dataclasses.replace(run, folder=run.folder.parent / folder).summary
    return {loader["name"].split()[0]: loader["samples"] for loader in summary["loaders"]}


def test_a_loader_built_before_the_block_is_traced(run):
    assert run.samples("Early")["index"].to_list() == list(range(8))
    assert run.said["samples"] == [8, 8]


def test_workers_that_were_already_running_are_said_to_be_out_of_reach(run):
    assert run.samples("Running").is_empty()
    assert "Running (blocks.py" in run.notes and "cannot be reached" in run.notes


def test_the_outputs_are_there_when_the_block_ends(run):
    assert Path(run.said["report"]) == run.folder.resolve() / "report.html"
    assert "report.html" in run.stderr and run.events("sample")


def test_nothing_is_left_behind(run):
    assert run.said["patched"]
    assert run.said["left_patched"] == []
    assert run.said["is_as_before"]
    assert run.said["heavy"] == []


def test_it_can_be_entered_again_and_left_by_an_exception(run):
    assert counts(run, run.said["again"]) == {"Early": 8, "Outer": 4, "Inner": 6}


def test_a_nested_block_holds_only_its_own_part(run):
    assert counts(run, "inner") == {"Inner": 6}
