"""Says so, while the job runs, when loading makes no progress for a long time."""

import time
from collections.abc import Callable
from pathlib import Path

from looptrace.observe.blocking import blocked_on
from looptrace.observe.live.activity import Activity, activity
from looptrace.observe.live.job import LiveJob
from looptrace.observe.live.lines import without_looptrace
from looptrace.observe.live.tail import Tail
from looptrace.observe.stacks.snapshot import stack_now
from looptrace.record.writer import Writer

_LOOKS_PER_PATIENCE = 4
_SECOND_LOOK_S = 0.05
_MOST_WARNINGS = 8  # a dataset whose every sample is slow must not bury the job's own output
_DEEPEST = 100  # frames


class StallWatch:
    def __init__(
        self,
        capture: Path,
        patience_s: float,
        writer: Writer,
        say: Callable[[str], None],
        pauses: list[tuple[int, int]],
        reads_stacks: bool = False,
    ) -> None:
        self._reads_stacks = reads_stacks
        self._pauses = pauses
        self._job = LiveJob([capture])
        self._patience_s = patience_s
        self._writer = writer
        self._say = say
        self._due = time.monotonic() + patience_s
        self._seen_stalled: set[tuple[int, int]] = set()
        self._warned: set[tuple[int, int]] = set()
        self._shown_stacks: dict[tuple[str, ...], int] = {}

    def check_if_due(self) -> float:
        """Returns the seconds until the next check."""
        if len(self._warned) >= _MOST_WARNINGS:
            return float("inf")
        if time.monotonic() >= self._due:
            is_unsure = self._look()
            self._due = time.monotonic() + (_SECOND_LOOK_S if is_unsure else self._patience_s / _LOOKS_PER_PATIENCE)
        return max(0.0, self._due - time.monotonic())

    def _look(self) -> bool:
        """Returns whether a stall awaits its second look. A pause that has only just ended may yet explain it."""
        seen_before, self._seen_stalled = self._seen_stalled, set()
        for tail, doing in [(tail, activity(tail)) for tail in self._job.tails()]:
            if doing and doing.is_working and self._stalled_ns(tail, doing) > self._patience_s * 1e9:
                self._seen_stalled.add(stall := (tail.pid, doing.since))
                if stall in seen_before:
                    self._warn_once(tail, doing)
        return not self._seen_stalled <= seen_before

    def _stalled_ns(self, tail: Tail, doing: Activity) -> int:
        """Time for which the job was suspended, or at a debugger's prompt, does not count."""
        now = time.monotonic_ns()
        prompted = (tail.latest["debugger"]["end"] or now) if "debugger" in tail.latest else 0
        return now - max(doing.since, prompted, *(end for _, end in self._pauses))

    def _warn_once(self, tail: Tail, doing: Activity) -> None:
        if (tail.pid, doing.since) in self._warned or len(self._warned) >= _MOST_WARNINGS:
            return
        self._warned.add((tail.pid, doing.since))
        now, blocked, stack = time.monotonic_ns(), blocked_on(tail.pid), self._stack(tail.pid, doing.tid)
        self._writer.note(
            "stall", pid=tail.pid, time=now, since=doing.since, doing=doing.what, blocked=blocked, stack=stack
        )
        who = f"worker {tail.latest['worker']['worker_id']}" if "worker" in tail.latest else "the main process"
        self._say(
            f"{who} (pid {tail.pid}) of {self._job.loader_name(doing.loader)} has been {doing.what} "
            f"for {(now - doing.since) / 1e9:.0f} s{f', {blocked}' if blocked else ''}."
        )
        if stack and (twin := self._shown_stacks.setdefault(stack, tail.pid)) != tail.pid:
            self._say(f"  Its Python stack is the same as that of pid {twin}.")
        elif stack:
            for line in ("Its Python stack, innermost call first:", *stack):
                self._say(f"  {line}")

    def _stack(self, pid: int, tid: int) -> tuple[str, ...]:
        """It is read from outside. A signal could make the call that the thread is waiting in fail."""
        frames = without_looptrace(stack_now(pid, tid)) if self._reads_stacks else []
        return tuple(f'File "{file}", line {line} in {name}' for (file, name, _), line in frames[: -_DEEPEST - 1 : -1])
