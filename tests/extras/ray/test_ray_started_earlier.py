"""A cluster that was started without looptrace, whose workers it cannot enter."""

import json
import subprocess
import sys

import pytest
from ray_jobs import MARKS, SCRIPTS, place
from running import looptrace, with_only_loopback

pytestmark = MARKS
SCRIPT = "ray_started_earlier.py"


@pytest.fixture(scope="module")
def summaries(tmp_path_factory):
    """Of attaching to the job, and then of the epoch that it traces itself."""
    folder = tmp_path_factory.mktemp("earlier")
    command = with_only_loopback([sys.executable, SCRIPTS / SCRIPT])
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert any("is_training" in line for line in job.stdout)
            attached = looptrace("attach", job.pid, "--for", "16s", "--stall-after", "0", "-o", "seen", cwd=folder)
        finally:
            (folder / "attached").touch()
        job.communicate()
    assert (attached.status, job.returncode) == (0, 0), attached.stderr
    return [json.loads((folder / name / "summary.json").read_bytes()) for name in ("seen", "run")]


def test_attach_gives_the_wait_the_rate_and_the_workers_lines(summaries):
    (entry,) = summaries[0]["loaders"]
    assert entry["name"] == f"Ray Data ({place(SCRIPT, 'the untraced loop')})"
    assert entry["samples"] == 10 * entry["batches"] > 0 and entry["wait_fraction"] > 0.7
    assert entry["cause"] == "unknown" and not entry["changes"]
    assert f"""at {place(SCRIPT, "the download's line")} in download""" in entry["explanation"]


def test_trace_gives_the_wait_and_rays_own_figures_and_guesses_no_more(summaries):
    (entry,) = summaries[1]["loaders"]
    assert (entry["batches"], entry["samples"]) == (40, 400) and entry["wait_fraction"] > 0.7
    assert entry["cause"] == "unknown" and not (entry["changes"] or entry["hotspots"] or entry["stream_stages"])
    assert "started outside this trace" in entry["verdict"]
    assert (
        f"By Ray's own figures, map(download) at {place(SCRIPT, 'the download is added')} took" in entry["explanation"]
    )
