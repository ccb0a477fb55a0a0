import re
import sys
from pathlib import Path

import pytest
from running import execute, succeeded

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "kills.py"


@pytest.mark.needs("torch", "nvidia.dali")
def test_a_kill_under_each_start_method_loses_no_finished_sample(tmp_path):
    table = succeeded(execute([sys.executable, BENCHMARK, "--count", 5], tmp_path)).stdout
    kills, checked, _, lost, *_ = re.search(r"(?m)^all +(.*)", table)[1].replace(",", "").split()
    assert (kills, lost) == ("5", "0") and int(checked) > 0
    assert "damaged" not in table
