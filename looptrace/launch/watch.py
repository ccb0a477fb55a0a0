"""The outside view of a run: what was run, on what machine, and how it ended."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import looptrace
from looptrace import plugins
from looptrace.format import CAPTURE_FOLDER, CAPTURE_SUFFIX, layout
from looptrace.launch import earlier_run, room
from looptrace.launch.mirror import Mirror
from looptrace.launch.orphans import let_orphans_finish
from looptrace.launch.pauses import Pauses
from looptrace.launch.probe_table import write_probe_table
from looptrace.launch.staging import gather
from looptrace.observe import machine
from looptrace.observe.live.digests import Digests
from looptrace.observe.live.job import remove_dead_scratch_files
from looptrace.observe.sampler import Sampler
from looptrace.observe.stacks.sampler import StackSampler
from looptrace.record.control import Control
from looptrace.record.writer import Writer

_POLL_S = 0.02
_BUDGET_POLL_S = 1.0


class Watch:
    def __init__(self, run: Path, control: Control, way_in: str) -> None:
        self._run = run
        self._control = control
        self._capture = layout.records(run)
        self._noted_budget = control.budget.state()
        self._budget_due = 0.0
        self._has_replaced = False
        self._stacks: StackSampler | None = None
        self._digests: Digests | None = None
        self._mirror = Mirror(self._capture, run / CAPTURE_FOLDER)
        # Samples and sightings get a file of their own, so that a full disk leaves room here to say so.
        self._log, self.writer = (Writer(str(self._capture), control, is_exempt=True) for _ in range(2))
        self._log.note(
            "run",
            command=control.options["command"],
            way_in=way_in,
            watch=control.options.get("watch", []),
            budget=control.options.get("budget"),
            version=looptrace.__version__,
            machine=machine.describe(),
            time=control.options["began"],
        )
        self._was_written = not control.write_errno
        write_probe_table(self._capture, control, plugins.installed())

    def follow(self, pid: int, leave_out: int) -> Sampler:
        self._log.note("job", pid=pid)
        self.pauses = Pauses(pid)
        sampler = Sampler(self.writer, self._control.budget, pid, leave_out)
        if self._control.options.get("sample_stacks"):
            self._stacks = StackSampler(str(self._capture), self._control, pid, leave_out, sampler.pids)
            self._stacks.start()
        if self._capture != self._run / CAPTURE_FOLDER:
            self._mirror.start()
        return sampler

    def mind_disk(self) -> float:
        """Returns the seconds until it should be called again."""
        if self._control.first_batch and not self._has_replaced:
            self._has_replaced = True
            with contextlib.suppress(OSError):
                earlier_run.discard(Path(self._control.options["top"]))
        if self._control.budget.state() != self._noted_budget:
            self._noted_budget = self._control.budget.state()
            self._log.note("budget", **self._noted_budget)
        if spent_at := self._control.budget.spent_at:
            self._digests = self._digests or Digests(self._capture, spent_at)
            for digest in self._digests.if_due():
                self._log.note("digest", **digest)
        if time.monotonic() >= self._budget_due:
            self._budget_due = time.monotonic() + _BUDGET_POLL_S
            with contextlib.suppress(OSError):
                if spent_at:
                    remove_dead_scratch_files(self._capture)
                else:  # the job may be filling the disk too
                    room.fit_budget(self._control.budget, self._capture, self._control.options["launchers"])
        return _BUDGET_POLL_S

    def finish(self, status: int | None, stopped: bool = False, **more: object) -> None:
        """`more` is what else the `end` note says."""
        control, note = self._control, self._log.note
        if self._stacks:
            self._stacks.stop()
        self._mirror.stop()
        control.close()
        self.mind_disk()
        if self.pauses.stretches:
            note("job", pid=self.pauses.job, pauses=self.pauses.stretches)
        if control.write_failed_at:
            note("write-failed", at=control.write_failed_at)
        failure = os.strerror(control.write_errno) if control.write_errno else None
        note("end", status=status, stopped=stopped, write_failure=failure, time=time.monotonic_ns(), **more)

    @property
    def was_deleted(self) -> bool:
        """By a file of our own, since another run may have taken the folder's name."""
        return self._was_written and not os.path.exists(layout.records(self._run) / (self._log.stem + CAPTURE_SUFFIX))


def watch_block(run: Path, pid: int) -> bool:
    """Sample the process that entered `trace()` until it leaves the block or dies. False if the run was deleted."""
    capture = layout.records(run)
    control = Control(str(capture))
    watch = Watch(run, control, "trace")
    sampler = watch.follow(pid, leave_out=os.getpid())
    with contextlib.suppress(OSError):
        for failure in plugins.failed_to_load():
            os.write(2, f"looptrace: {failure}\n".encode(errors="replace"))
    with contextlib.suppress(BrokenPipeError):
        os.write(1, b"ready\n")
    while not control.closed and os.getppid() == pid:
        time.sleep(min(attempt(sampler.sample_if_due), attempt(watch.mind_disk), watch.pauses.check_if_due(), _POLL_S))
    if has_died := not control.closed:
        let_orphans_finish(sampler, capture)
    sampler.sample()
    watch.finish(None, died_in_block=has_died)
    is_intact = not watch.was_deleted
    gather(run, capture)
    return is_intact


def attempt(chore: Callable[[], float]) -> float:
    """Returns the seconds until the chore is next due."""
    try:
        return chore()
    except Exception:  # whatever goes wrong with it, the job keeps its supervisor
        return 1.0
