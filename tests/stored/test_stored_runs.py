"""A run recorded in an earlier format must stay readable, without torch or DALI."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from looptrace.format import OUTPUTS, VERSION

WITHOUT_LIBRARIES = "import sys; sys.modules.update(torch=None, nvidia=None); import looptrace.cli as c; c.main()"


pytestmark = pytest.mark.parametrize("version", range(1, VERSION + 1))


def reported(name, folder):
    run = shutil.copytree(Path(__file__).parent / name, folder / "run")
    subprocess.run([sys.executable, "-c", WITHOUT_LIBRARIES, "report", run], check=True)
    assert all((run / name).exists() for name in OUTPUTS)
    return run, json.loads((run / "summary.json").read_bytes())


def test_a_stored_run_past_its_budget_gives_its_totals(tmp_path, version):
    _, summary = reported(f"format-{version}-past-its-budget", tmp_path)
    assert [(loader["samples"], loader["batches"]) for loader in summary["loaders"]] == [(6002, 752)]
    assert summary["totals_only_after"] and len(summary["notes"]) == 1


def test_a_stored_run_gives_its_report(tmp_path, version):
    run, summary = reported(f"format-{version}", tmp_path)
    assert summary["notes"] == []
    counts = {loader["name"]: (loader["samples"], loader["batches"]) for loader in summary["loaders"]}
    assert counts == {"Squares (train.py:22)": (24, 6), "DALI pipeline (train.py:23)": (12, 3)}
    events = json.loads((run / "trace.json").read_bytes())["traceEvents"]
    assert {event.get("cat") for event in events} >= {"sample", "transform", "operator", "operator_task", "wait"}
