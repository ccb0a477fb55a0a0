"""Says so, while the job runs, when loading makes no progress for a long time."""

import time
from collections.abc import Callable
from pathlib import Path

from looptrace import words
from looptrace.observe.blocking import blocked_on, run_state
from looptrace.observe.live.activity import Activity, activity
from looptrace.observe.live.job import LiveJob
from looptrace.observe.live.lines import as_a_traceback, users_frames, without_looptrace
from looptrace.observe.live.ranks import RankEnds
from looptrace.observe.live.tail import Note, Tail
from looptrace.observe.stacks.snapshot import stack_now
from looptrace.observe.stacks.tree import Frame
from looptrace.record.writer import Writer

_LOOKS_PER_PATIENCE = 4
_SECOND_LOOK_S = 0.05
_MOST_WARNINGS = 8  # a dataset whose every sample is slow must not bury the job's own output
_GLANCES, _BETWEEN_GLANCES_S = 15, 0.007  # to tell a thread that runs from one that is blocked
_STACK_ATTEMPTS = 3  # a running thread's stack may change as it is read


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
        self._rank_ends = RankEnds(self._job)
        self._long_steps: set[tuple[int, int]] = set()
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
            if not doing or self._stalled_ns(tail, doing) <= self._patience_s * 1e9:
                continue
            if doing.is_working or (not doing.is_asking and self._rank_ends.is_of_a_rank(doing.loader)):
                self._seen_stalled.add(stall := (tail.pid, doing.since))
                if stall in seen_before:
                    (self._warn_once if doing.is_working else self._warn_if_left_behind)(tail, doing)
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
        now, frames = time.monotonic_ns(), self._frames(tail.pid, doing.tid)
        is_running, stack = _keeps_running(tail.pid, doing.tid), as_a_traceback(frames)
        blocked = "running on a core" if is_running else blocked_on(tail.pid)
        places = [(file, line, name) for (file, name, _), line in users_frames(frames)] if is_running else None
        seen = {"doing": doing.what, "blocked": blocked, "stack": stack, "running_on": places}
        self._writer.note("stall", pid=tail.pid, time=now, since=doing.since, **seen)
        who = f"worker {tail.latest['worker']['worker_id']}" if "worker" in tail.latest else "the main process"
        whose = f" of {self._job.loader_name(doing.loader)}"
        if "shared" in tail.latest and not doing.loader:
            who, whose = f"a {tail.latest['shared']['name']}", ""
        state = words.when(blocked, f", {blocked}") + "." if places is None else f". {words.looping_on(places)}"
        self._say(f"{who} (pid {tail.pid}){whose} has been {doing.what} for {(now - doing.since) / 1e9:.0f} s{state}")
        self._show(stack, tail.pid)

    def _warn_if_left_behind(self, tail: Tail, doing: Activity) -> None:
        """For a rank that has been in the user's own code for long. That is no stall, unless another rank ran out."""
        if (step := (tail.pid, doing.since)) in self._long_steps or len(self._warned) >= _MOST_WARNINGS:
            return
        self._long_steps.add(step)
        if who := self._rank_ends.describe(str(doing.loader), self._patience_s * 1e9):
            frames = self._frames(tail.pid, tail.pid)
            if not (frames and _has_left(frames, tail.loops.get(str(doing.loader), {}))):
                self._warned.add(step)
                now, places = time.monotonic_ns(), [(file, line) for (file, *_), line in users_frames(frames)]
                place, seconds = places[-1] if places else None, (now - doing.since) / 1e9
                self._writer.note("left-behind", loader=doing.loader, since=doing.since, time=now, place=place)
                self._say(
                    f"{who} (pid {tail.pid}) took a further batch, and has been in that step for {seconds:.0f} s. "
                    "It is probably waiting for a rank that will never join it."
                )
                self._show(as_a_traceback(frames), tail.pid)

    def _show(self, stack: tuple[str, ...], pid: int) -> None:
        if stack and (twin := self._shown_stacks.setdefault(stack, pid)) != pid:
            self._say(f"  Its Python stack is the same as that of pid {twin}.")
        elif stack:
            for line in ("Its Python stack, innermost call first:", *stack):
                self._say(f"  {line}")

    def _frames(self, pid: int, tid: int) -> list[Frame]:
        """They are read from outside. A signal could make the call that the thread is waiting in fail."""
        attempts = (stack_now(pid, tid) for _ in range(_STACK_ATTEMPTS * self._reads_stacks))
        return without_looptrace(next(filter(None, attempts), []))


def _keeps_running(pid: int, tid: int) -> bool:
    running = 0
    for _ in range(_GLANCES):
        running += run_state(pid, tid) == b"R"
        time.sleep(_BETWEEN_GLANCES_S)
    return running > _GLANCES / 2


def _has_left(frames: list[Frame], loop: Note) -> bool:
    """Whether the stack is outside the lines of the loop, where those are known."""
    first, last = loop.get("lines", (0, 0))
    return "lines" in loop and not any(file == loop["file"] and first <= line <= last for (file, *_), line in frames)
