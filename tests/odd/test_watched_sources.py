"""A watched object behaves as the unwatched one does."""

import re
import sys
from pathlib import Path

import pytest
from running import execute, looptrace, succeeded

pytestmark = pytest.mark.needs("cloudpickle", "dill")
SCRIPT = Path(__file__).with_name("use_everything.py")
BY_NAME = ["function", "generator", "coroutine", "asynchronous_generator", "cached", "closure", "sampler", "slotted"]
BY_NAME += ["Sampler.draw", "Reader", "Counter", "Rows"]


def lines(result):
    return re.sub("0x[0-9a-f]+", "", result.stdout).splitlines()


@pytest.mark.parametrize("words", [[SCRIPT, "watch"], [*(f"--watch=odd_sources:{name}" for name in BY_NAME), SCRIPT]])
def test_whatever_the_program_does_with_it(tmp_path, words):
    plain, run = (
        execute([sys.executable, SCRIPT], tmp_path),
        succeeded(looptrace("run", "-o", "run", *words, cwd=tmp_path)),
    )
    assert plain.status == 0 and lines(run) == lines(plain)
    titles = {loader["name"].split()[0] for loader in run.summary["loaders"] if loader["batches"]}
    assert titles >= {
        "function",
        "generator",
        "coroutine",
        "cached",
        "counting",
        "Sampler",
        "Reader",
        "Counter",
        "Rows",
    }
    assert "asynchronous generator, which looptrace cannot watch" in run.notes and "never found" not in run.notes


def test_a_function_that_is_sent_by_value_runs_where_there_is_no_looptrace(tmp_path):
    (tmp_path / "send.py").write_text(
        "import cloudpickle\ndef load(size=3): return [size]\nload()\nopen('sent', 'wb').write(cloudpickle.dumps(load))"
    )
    succeeded(looptrace("run", "-o", "run", "--watch", "load", "send.py", cwd=tmp_path))
    receive = "import pickle, sys; print(pickle.load(open('sent', 'rb'))(), 'looptrace' in sys.modules)"
    assert execute([sys.executable, "-c", receive], tmp_path).stdout == "[3] False\n"
