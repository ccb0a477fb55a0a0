"""As on macOS, where psutil still works; and on a Linux with no /proc, where it does not."""

import sys

import pytest
from running import LOOPTRACE, SCRIPTS, SITES, execute, in_namespace, looptrace, on_python_path, succeeded
from versions import with_polars_2

pytestmark = with_polars_2

NO_PROC = "mount -t tmpfs none /proc"
# Linux's psutil reads /proc/stat as it is imported, before it can be told to look elsewhere.
MACOS = (
    f'mkdir proc && mount --rbind /proc proc && {NO_PROC} && ln -s "$PWD/proc/stat" /proc && export PROCFS="$PWD/proc"'
)


def without_proc(setup, command, cwd):
    run = succeeded(execute(in_namespace(setup, command), cwd, on_python_path(SITES / "macos")))
    assert "Traceback" not in run.stderr and "sitecustomize" not in run.stderr
    assert "not measured: time waiting for a core, each thread's CPU time, each worker's own memory" in run.notes
    return run, run.summary["loaders"][0]


@pytest.mark.needs("nvidia.dali")
def test_workers_that_are_short_of_cores_are_not_called_blocked(tmp_path):
    run, loader = without_proc(MACOS, [*LOOPTRACE, "run", "-o", "run", SCRIPTS / "crowding.py", "compute"], tmp_path)
    assert "how busy the cores were" not in run.notes
    assert loader["cause"] not in ("too-few-workers", "shared-resource")
    assert "off the CPU" in loader["stages"][0]["detail"]
    assert "blocked" not in str(loader)


@pytest.mark.needs("nvidia.dali")
def test_more_workers_are_not_promised_to_help_if_free_cores_cannot_be_seen(tmp_path):
    run, loader = without_proc(NO_PROC, [sys.executable, SCRIPTS / "crowding.py", "sleep", "block"], tmp_path)
    assert "how busy the cores were" in run.notes
    assert (loader["cause"], loader["suggestions"]) == ("unknown", [])
    samples = run.capture.samples.filter(unfinished=False)
    assert set(samples["index"]) >= set(range(120))
    assert (samples["end"] - samples["start"]).min() >= 10e6
    assert "whether any core was free" in looptrace("predict", "run", cwd=tmp_path).stderr


@pytest.mark.needs("torch")
def test_a_dataloader_is_timed_and_can_be_stopped(tmp_path):
    command = [*LOOPTRACE, "run", "-o", "run", "--stop-after", "20batches", SCRIPTS / "endless.py"]
    command[:0] = ["sh", "-c", '"$@" 2> said', "sh"]  # the job's KeyboardInterrupt has a traceback
    run, loader = without_proc(NO_PROC, command, tmp_path)
    assert run.said == {"steps": 20} and loader["batches"] == 20
    assert len(run.events("sample")) >= 80
    assert run.capture.spans["queued"].is_null().all()
