"""No file that looptrace writes holds a credential of the job's."""

import base64
import contextlib
import re
import zlib

import pytest
from running import SCRIPTS, looptrace, succeeded, traced, untraced

pytestmark = pytest.mark.needs("torch")
SECRET = "Zq7xW9xW9xW9"
WORDS = [f"--anything={SECRET}", SECRET, f"postgres://me:{SECRET}@db/x"]


def leaks(folder):
    """The page holds its data compressed, in base64."""
    found = set()
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        contents = [data := path.read_bytes()]
        for blob in re.findall(rb"[A-Za-z0-9+/]{24,}={0,2}", data) if path.suffix == ".html" else ():
            with contextlib.suppress(ValueError, zlib.error):
                contents.append(zlib.decompress(base64.b64decode(blob), 47))
        found |= {path.name for content in contents if SECRET.encode() in content}
    return found


def test_under_run(tmp_path):
    run = traced("careless.py", *WORDS, cwd=tmp_path)
    for form in ("markdown", "speedscope"):
        succeeded(looptrace("export", "--format", form, "-o", "run", cwd=tmp_path))
    assert leaks(tmp_path) == set() and SECRET not in run.stderr
    assert run.samples("Remote")["key"][3] == "https://bucket.example/3.jpg?***"
    assert 'len("***")' in run.summary_of("Remote")["hotspots"][0]["source"]
    assert any(name.endswith("-a.jpg") for name in run.capture.stacks["blocked_on"].drop_nulls())


def test_under_trace(tmp_path):
    run = untraced("careless.py", "block", *WORDS, cwd=tmp_path)
    assert leaks(tmp_path) == set() and run.summary_of("Remote")["samples"] == 240


def test_under_sweep_a_failure_is_shown_and_only_its_type_is_kept(tmp_path):
    flags = "--set", "num_workers=1", "--repeats", "1", "-o", "sweep"
    done = looptrace("sweep", *flags, SCRIPTS / "careless.py", "fails", *WORDS, cwd=tmp_path)
    assert leaks(tmp_path) == set() and "OSError: 403 for" in done.stderr
    assert "(OSError)" in (tmp_path / "sweep" / "sweep.json").read_text()


def test_the_jobs_output_is_saved_only_on_request(tmp_path):
    looptrace("tune", "--keep-logs", "--max-runs", "1", SCRIPTS / "careless.py", *WORDS, cwd=tmp_path)
    assert leaks(tmp_path) == {"1.log"}
