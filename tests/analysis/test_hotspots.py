"""Lines and their prices: on constructed runs with stacks laid over them, and on real scripts."""

import dataclasses
import io
import json
import os
import time

import numpy as np
import polars as pl
import pytest
from commands import flat, looptrace
from constructed import run_of, steady
from profiles import summarized

from looptrace.read.tables import FRAMES_SCHEMA, STACKS_SCHEMA
from looptrace.report.terminal import print_summary

INTERVAL = 1_000_000


def with_stacks(run, line_at, file="/project/data.py"):
    """A stack for each millisecond of each sample. `line_at(length, offset)`, in ms, gives its line and state."""
    return summarized(run.save(), lambda capture: laid_over(capture, line_at, file))


def laid_over(capture, line_at, file):
    rng = np.random.default_rng(0)
    samples = capture.located_samples().join(capture.lanes.select("lane", "process"), on="lane")
    rows = []
    for process, tid, start, end in samples.select("process", "tid", "start", "end").iter_rows():
        for moment in range(start + int(rng.integers(INTERVAL)), end, INTERVAL):
            line, state = line_at((end - start) / 1e6, (moment - start) / 1e6)
            rows.append((moment, process, tid, INTERVAL, state, None, line, False))
    frames = [(line, 0, file, line, "load", 1) for line in {row[-2] for row in rows}]
    stacks = pl.DataFrame(rows, STACKS_SCHEMA, orient="row").sort("time")
    return dataclasses.replace(capture, stacks=stacks, frames=pl.DataFrame(frames, FRAMES_SCHEMA, orient="row"))


def reads_then_computes(_, offset):
    return (1, "blocked") if offset < 6 else (2, "running")


def test_a_lines_price_is_the_rate_of_the_job_without_it(tmp_path):
    run = run_of(tmp_path / "whole", blocked=steady(6), cpu=2, step=steady(5), batches=200)
    first, second = with_stacks(run, reads_then_computes)["loaders"][0]["hotspots"]
    assert [(each["line"], each["stage"], each["state"]) for each in (first, second)] == [
        (1, "sample", "blocked"),
        (2, "sample", "running"),
    ]
    assert first["share"] == pytest.approx(0.75, abs=first["error"]) and 0 < first["error"] < 0.02
    for hotspot, costs in ((first, {"cpu": 2}), (second, {"blocked": steady(6)})):
        without = run_of(tmp_path / str(hotspot["line"]), step=steady(5), batches=200, **costs)
        assert hotspot["gain"] == pytest.approx(without.measured().rate / run.measured().rate, rel=0.05)


def test_a_costly_line_that_the_loop_never_waits_for_is_not_advice(tmp_path):
    summary = with_stacks(run_of(tmp_path, blocked=steady(6), cpu=2, step=steady(40)), reads_then_computes)
    assert [round(each["gain"], 1) for each in summary["loaders"][0]["hotspots"]] == [1.0, 1.0]
    print_summary(summary, "report.html", terminal := io.StringIO())
    assert "data.py" not in terminal.getvalue()


def test_a_line_in_rare_slow_samples_is_priced_by_the_stalls_that_it_causes(tmp_path):
    costs = {"workers": 4, "step": steady(8), "batches": 200}
    run = run_of(tmp_path / "whole", blocked=lambda index: 200 if index % 100 == 50 else 3, **costs)
    first, *_ = with_stacks(run, lambda _, offset: (1 if offset < 3 else 2, "blocked"))["loaders"][0]["hotspots"]
    without = run_of(tmp_path / "without", blocked=steady(3), **costs)
    assert (first["line"], first["in_slow_samples"]) == (2, 1) and first["share"] < 0.5
    assert first["gain"] == pytest.approx(without.measured().rate / run.measured().rate, rel=0.05)


@pytest.mark.parametrize("is_edited", [False, True])
def test_source_text_is_shown_only_if_the_file_is_as_it_ran(tmp_path, is_edited):
    (script := tmp_path / "data.py").write_text("read(table[red], 'secret')\n")
    os.utime(script, (0, time.time() if is_edited else 0))
    summary = with_stacks(run_of(tmp_path / "run", blocked=steady(6)), reads_then_computes, str(script))
    print_summary(summary, "report.html", terminal := io.StringIO())
    assert ("data.py:1  in load" if is_edited else "data.py:1  read(table[red], '***')") in terminal.getvalue()


WITH_A_LOADER = """
import gc, time
from torch.utils.data import DataLoader

class Data:
    def __len__(self):
        return 48
    def __getitem__(self, index):
        time.sleep(0.002)
        gc.collect()
        return index

for batch in DataLoader(Data(), 2, num_workers=1, multiprocessing_context="fork"):
    time.sleep(0.005)
"""
WITH_NO_LOADER = """
import time, zlib

for _ in range(30):
    time.sleep(0.05)
    zlib.crc32(bytes(100))
"""


def traced(folder, text):
    (script := folder / "train.py").write_text(text)
    done = looptrace("run", "-o", folder / "run", script)
    assert done.returncode == 0, done.stderr
    return flat(done.stderr), json.loads((folder / "run" / "summary.json").read_text())


@pytest.mark.needs("torch")
def test_the_verdict_names_the_line_with_its_text_and_its_remedy(tmp_path):
    shown, summary = traced(tmp_path, WITH_A_LOADER)
    first = summary["loaders"][0]["hotspots"][0]
    assert (first["line"], first["state"], first["source"]) == (10, "gc", "gc.collect()") and first["gain"] > 2
    assert "train.py:10 gc.collect()" in shown and first["advice"] in shown
    assert not any(b"gc.collect()" in path.read_bytes() for path in (tmp_path / "run" / "capture").glob("*.ltc"))


def test_a_script_with_no_loader_gets_its_hotspots(tmp_path):
    shown, summary = traced(tmp_path, WITH_NO_LOADER)
    first = summary["hotspots"][0]
    assert (first["line"], first["blocked_on"], first["gain"]) == (5, "a sleep", None)
    assert "train.py:5 time.sleep(0.05)" in shown and "nothing to report" not in shown
