"""The outside view of a run: what was run, on what machine, and how it ended."""

import contextlib
import os
import re
import time
from pathlib import Path

import looptrace
from looptrace import layout
from looptrace.capture.control import Control
from looptrace.capture.writer import Writer
from looptrace.launch import machine
from looptrace.launch.sampler import Sampler
from looptrace.launch.staging import gather
from looptrace.live.job import LiveJob, remove_dead_scratch_files

_SECRET_OPTION = re.compile(r"(?i)(token|secret|password|passwd|api[-_]?key|access[-_]?key)$")
_POLL_S = 0.02
_BUDGET_POLL_S = 2.0
_ORPHAN_PATIENCE_S = 6.0  # torch's workers look for their parent every five seconds


class Watch:
    def __init__(self, capture: str, control: Control, command: list[str], way_in: str) -> None:
        self.control = control
        self._capture = Path(capture)
        self._noted_budget = control.budget.state()
        self._budget_due = 0.0
        self.writer = Writer(capture, control, is_exempt=True)
        self.writer.note(
            "run",
            command=_without_secrets(command),
            way_in=way_in,
            version=looptrace.__version__,
            machine=machine.describe(),
            time=control.options["began"],
        )

    def follow(self, pid: int, leave_out: int) -> Sampler:
        self.writer.note("job", pid=pid)
        return Sampler(self.writer, self.control.budget, pid, leave_out)

    def mind_budget(self) -> float:
        """Returns the seconds until it should be called again."""
        if self.control.budget.state() != self._noted_budget:
            self._noted_budget = self.control.budget.state()
            self.writer.note("budget", **self._noted_budget)
        if self.control.budget.spent_at and time.monotonic() >= self._budget_due:
            self._budget_due = time.monotonic() + _BUDGET_POLL_S
            with contextlib.suppress(OSError):
                remove_dead_scratch_files(self._capture)
        return _BUDGET_POLL_S

    def finish(self, status: int | None, stopped: bool = False) -> None:
        self.control.close()
        self.mind_budget()
        errno = self.control.write_errno
        failure = os.strerror(errno) if errno else None
        self.writer.note("end", status=status, stopped=stopped, write_failure=failure, time=time.monotonic_ns())


def watch_block(run: Path, pid: int) -> None:
    """Sample the process that entered `trace()` until it leaves the block or dies."""
    capture = str(layout.records(run))
    control = Control(capture)
    watch = Watch(capture, control, control.options["command"], "trace")
    sampler = watch.follow(pid, leave_out=os.getpid())
    os.write(1, b"ready\n")
    while not control.closed and os.getppid() == pid:
        time.sleep(min(sampler.sample_if_due(), watch.mind_budget(), _POLL_S))
    if not control.closed:
        let_orphans_finish(sampler, capture)
    sampler.sample()
    watch.finish(None)
    gather(run)


def let_orphans_finish(sampler: Sampler, capture: str) -> None:
    """Workers outlive a killed main process for a while, and go on with the batches that they were given."""
    deadline = time.monotonic() + _ORPHAN_PATIENCE_S
    sampler.sample()
    job = LiveJob([Path(capture)])
    while time.monotonic() < deadline and any("worker" in tail.latest for tail in job.tails()):
        time.sleep(5 * _POLL_S)
        sampler.sample()


def _without_secrets(command: list[str]) -> list[str]:
    """Reports get passed around, and command lines carry credentials."""
    shown = []
    for previous, word in zip(["", *command], command, strict=False):
        name, equals, _ = word.partition("=")
        if equals and _SECRET_OPTION.search(name):
            word = f"{name}=***"
        elif previous.startswith("-") and "=" not in previous and _SECRET_OPTION.search(previous):
            word = "***"
        shown.append(word)
    return shown
