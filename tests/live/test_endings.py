import signal

import pytest
from running import looptrace, traced

pytestmark = pytest.mark.needs("torch")


@pytest.mark.parametrize(
    ("how", "workers", "status"),
    [
        ("exception", 1, 1),
        ("_exit", 0, 42),
        ("SIGTERM", 0, -signal.SIGTERM),
        ("SIGINT", 0, -signal.SIGINT),
        ("worker-SIGKILL", 1, 1),
        ("SIGKILL", 1, -signal.SIGKILL),
    ],
)
def test_a_bad_end_loses_nothing(tmp_path, how, workers, status):
    run = traced("endings.py", how, workers, cwd=tmp_path, check=False)
    assert run.status == run.summary["exit_status"] == status
    samples = {event["args"]["index"]: event["args"].get("unfinished", False) for event in run.events("sample")}
    assert [samples[index] for index in range(10)] == [False] * 9 + [True]


def test_stop_after_batches_interrupts_and_never_fakes_the_end_of_the_data(tmp_path):
    run = traced("endless.py", cwd=tmp_path, flags=["--stop-after", "5batches"])
    assert run.said == {"steps": 5}
    assert run.summary["stopped"] is True
    assert run.summary_of("Endless")["batches"] == 5

    (run.folder / "trace.json").unlink()
    assert looptrace("report", cwd=tmp_path).status == 0
    assert len(run.events("wait")) >= 5


def test_stop_after_escalates_when_the_job_lingers(tmp_path):
    run = traced("endless.py", "stubborn", cwd=tmp_path, flags=["--stop-after", "0.2s"])
    assert run.stdout.split() == ["SIGINT", "SIGTERM"]
    assert (run.summary["stopped"], run.summary["exit_status"]) == (True, -signal.SIGKILL)
