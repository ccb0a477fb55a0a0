import pytest
from compare import differences
from running import SCRIPTS, looptrace, succeeded
from versions import JOB_PYTHON

pytestmark = pytest.mark.needs("torch")


def test_generated_programs_do_the_same_traced_and_untraced(tmp_path):
    assert differences(0, 30, tmp_path, JOB_PYTHON) == []
    outputs = [path.read_text() for path in (tmp_path / "traced").iterdir()]
    assert all("random state:" in text for text in outputs)
    assert {text.split()[-1] for text in outputs} == {"0", "1", "3"}, "some end well, some raise and some exit"


def test_threads_that_load_at_once_lose_no_sample(tmp_path):
    run = succeeded(looptrace("run", "-o", "run", "--", JOB_PYTHON, SCRIPTS / "odd.py", "at_once", cwd=tmp_path))
    indices = run.capture.located_samples().group_by("loader").agg("index")["index"].list.sort().to_list()
    assert indices == [list(range(20_000))] * 4
    assert "damaged" not in run.notes
