"""`looptrace.metrics()`, by its example."""

import ast
import re
from pathlib import Path

import pytest
from running import traced, untraced

EXAMPLE = Path(__file__).parents[2] / "examples" / "log_metrics.py"

pytestmark = pytest.mark.needs("torch")


def logged(result):
    return [ast.literal_eval(line.partition(" ")[2]) for line in result.stdout.splitlines()]


def test_each_call_covers_the_time_since_the_last(tmp_path):
    calls = logged(traced(EXAMPLE, cwd=tmp_path))
    assert [numbers["looptrace/batches"] for numbers in calls] == [20] * 6
    assert calls[-1]["looptrace/wait_fraction"] > calls[1]["looptrace/wait_fraction"]
    assert 0 < calls[-1]["looptrace/samples_per_second"] <= 1 / 0.008 * 1.2
    assert all(re.fullmatch(r"[\w./-]+", name) and type(value) is float for name, value in calls[0].items())


def test_there_is_nothing_to_log_when_nothing_is_traced(tmp_path):
    assert logged(untraced(EXAMPLE, cwd=tmp_path)) == [{}] * 6
