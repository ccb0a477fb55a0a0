"""A finding is one file: being there is enough for it to be told, and for it to need a test."""

import ast
import importlib
import io
import json
import sys
from pathlib import Path

import pytest
from hand_built import job, rank

import looptrace.findings
from looptrace.findings import catalogue
from looptrace.report.terminal import print_summary
from looptrace.summary.job import summarize

FINDING_FILES = sorted(Path(looptrace.findings.__file__).parent.glob("*/[!_]*.py"))
NAMED_BY_A_LIBRARY = {"operators": "dali-operators"}

A_FINDING = """
from looptrace.findings.finding import Finding

def find(case):
    if case.loader.largest_index > case.loader.samples:
        return Finding("unread-data", "Most samples were never read.", "Read them.", {"read": case.loader.samples})
"""

A_CAUSE = """
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.profile.graph import Cut
from looptrace.simulate.changes import Change

class RemoteDisk(Cause):
    order, role = 5, "loading"

    def lever(self):
        return Change(cuts=(Cut("loading", cpu=0),)) if self.loader.disk_bytes else None

    def describe(self):
        return Finding("remote-disk", "The disk is far away.", "Copy the data here.", reason="the disk is far away")
"""


@pytest.fixture
def add_file(tmp_path, monkeypatch):
    """Puts a file in a folder of findings, as far as imports can tell."""

    def forget():
        catalogue._modules.cache_clear()
        catalogue.causes.cache_clear()

    def add(folder, source):
        package = importlib.import_module(f"looptrace.findings.{folder}")
        (tmp_path / "added.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        added.append(package)
        forget()

    added = []
    yield add
    for package in added:
        sys.modules.pop(f"{package.__name__}.added", None)
        vars(package).pop("added", None)
    forget()


def told(one):
    """The loader's entry in summary.json, and the terminal's text."""
    summary, terminal = json.loads(json.dumps(summarize(job(one)), allow_nan=False)), io.StringIO()
    print_summary(summary, None, terminal)
    return summary["loaders"][0], " ".join(terminal.getvalue().split())


@pytest.mark.parametrize("kind", ["failure", "hazard", "cost"])
def test_a_new_file_is_told_with_no_other_edit(add_file, kind):
    add_file(f"{kind}s", A_FINDING)
    entry, terminal = told(rank(batches=16, largest_index=10**6))
    assert entry["findings"][1].items() >= {"id": "unread-data", "kind": kind, "evidence": {"read": 128}}.items()
    is_an_alarm = terminal.index("Most samples were never read.") < terminal.index("More workers")
    assert is_an_alarm == (kind != "cost")
    assert "never read" not in told(rank(batches=16))[1]


def test_a_new_cause_is_priced_and_chosen_with_no_other_edit(add_file):
    add_file("causes", A_CAUSE)
    entry, terminal = told(rank(batches=16, disk_bytes=1e9))
    assert entry["cause"] == "remote-disk"
    assert "but there is a deeper cause: the disk is far away" in terminal
    assert "Copy the data here." in terminal
    assert told(rank(batches=16))[0]["cause"] == "too-few-workers"


def strings_in(path):
    return {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}


def test_every_finding_is_named_for_its_file_and_has_a_test():
    ids = {file: NAMED_BY_A_LIBRARY.get(file.stem, file.stem.replace("_", "-")) for file in FINDING_FILES}
    tests = (file for file in Path(__file__).parent.glob("test_*.py") if file.name != Path(__file__).name)
    assert {file.parent.name for file in ids} == {"causes", "failures", "hazards", "costs"}
    assert [x.name for x in ids if x.stem not in NAMED_BY_A_LIBRARY and ids[x] not in strings_in(x)] == []
    assert set(ids.values()) - set().union(*map(strings_in, tests)) == set()
