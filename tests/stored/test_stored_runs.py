"""A run recorded in an earlier format must stay readable, without torch or DALI."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from looptrace.format import OUTPUTS, VERSION

WITHOUT_LIBRARIES = "import sys; sys.modules.update(torch=None, nvidia=None); import looptrace.cli as c; c.main()"


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_run_gives_its_report(tmp_path, version):
    run = shutil.copytree(Path(__file__).parent / f"format-{version}", tmp_path / "run")
    subprocess.run([sys.executable, "-c", WITHOUT_LIBRARIES, "report", run], check=True)
    assert all((run / name).exists() for name in OUTPUTS)
    summary = json.loads((run / "summary.json").read_bytes())
    counts = {loader["name"]: (loader["samples"], loader["batches"]) for loader in summary["loaders"]}
    assert counts == {"Squares (train.py:22)": (24, 6), "DALI pipeline (train.py:23)": (12, 3)}
    events = json.loads((run / "trace.json").read_bytes())["traceEvents"]
    assert {event.get("cat") for event in events} >= {"sample", "transform", "operator", "operator_task", "wait"}
