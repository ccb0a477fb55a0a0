import os
import signal
import subprocess

import pytest
from running import LOOPTRACE, eventually, looptrace
from sampling import SCRIPTS, marks

(LINE,) = marks("stuck.py")


@pytest.mark.needs("torch")
@pytest.mark.parametrize("reads_stacks", [True, False])
def test_the_main_process_has_a_stack_in_a_stall_and_a_line_in_top(tmp_path, reads_stacks):
    log, flags = tmp_path / "stderr", [] if reads_stacks else ["--no-stacks"]
    command = [*LOOPTRACE, "run", "-o", "run", "--stall-after", "1s", *flags, SCRIPTS / "stuck.py"]
    with log.open("w") as stderr, subprocess.Popen(command, cwd=tmp_path, stderr=stderr, start_new_session=True) as job:
        try:
            eventually(lambda: ("in <module>" if reads_stacks else "the main process") in log.read_text())
            top, warning = looptrace("top", cwd=tmp_path).stdout, log.read_text()
        finally:
            os.killpg(job.pid, signal.SIGTERM)
    assert (f'stuck.py", line {LINE} in' in warning) == (f"stuck.py:{LINE} in" in top) == reads_stacks
    assert "probes/" not in warning


@pytest.mark.needs("torch")
def test_the_warning_and_the_report_both_say_that_a_spinning_worker_loops(tmp_path):
    run = looptrace("run", "-o", "run", "--stall-after", "1s", SCRIPTS / "spinning.py", cwd=tmp_path)
    warning = next(line for line in run.stderr.splitlines() if "in sample 10" in line)
    stalled = run.summary["loaders"][0]["findings"][0]
    assert all("probably looping, through spinning.py:1" in said for said in (warning, stalled["message"]))
    assert "timeout" not in stalled["advice"]
