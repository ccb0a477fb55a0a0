import importlib
import re
import sys
from pathlib import Path

import polars as pl
import pytest
from running import execute, succeeded

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "kills.py"


@pytest.mark.needs("torch", "nvidia.dali")
def test_a_kill_under_each_start_method_loses_no_finished_sample(tmp_path):
    table = succeeded(execute([sys.executable, BENCHMARK, "--count", 5], tmp_path)).stdout
    kills, checked, _, lost, *_ = re.search(r"(?m)^all +(.*)", table)[1].replace(",", "").split()
    assert (kills, lost) == ("5", "0") and int(checked) > 0
    assert "damaged" not in table


@pytest.mark.parametrize(
    ("unfinished", "lost"), [([False, False], 0), ([False, True], 0), ([True, False], 1), ([False], 1)]
)
def test_the_benchmark_excuses_only_the_end_of_a_last_sample(tmp_path, monkeypatch, unfinished, lost):
    monkeypatch.syspath_prepend(BENCHMARK.parent)
    kills = importlib.import_module("kills")
    trial = kills.Trial(0, tmp_path)
    trial.log.write_text("began 7 0\nreturned 7 0\nbegan 7 1\nreturned 7 1\n")
    samples = pl.DataFrame({"pid": 7, "index": range(len(unfinished)), "end": 1, "unfinished": unfinished})
    assert kills.check(trial, samples, pl.DataFrame(schema=["pid", "batch"]))["lost"] == lost
