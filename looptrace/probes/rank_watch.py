"""In a job with several ranks: which lines are a loader's loop, and a checksum of the first batches that it gets."""

import dis
import os
import sys
from collections import defaultdict
from types import FrameType
from typing import Any

from looptrace.probes.callers import is_users_file
from looptrace.probes.checksums import checksum, checksum_of_plain
from looptrace.record.probe import Probe
from looptrace.record.recorder import Recorder

probe = Probe("the ranks' first batches")

_LAST_COMPARED = 8
# The checksum has no key, so that launchers on different hosts agree. It is short and covers four batches at once, so
# that no guess at one value can be tested against it.
_KEPT_BITS = 0xFFFFFF
_IS_GENERATOR = 0x20
_TRAINS, _EVALUATES = {"backward", "step"}, {"no_grad", "inference_mode"}


class RankWatch:
    """One of a loader's `watchers`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._checksums: list[int | None] = []

    def __call__(self, loader: Any, batch: object) -> None:
        if loader.delivered <= _LAST_COMPARED and not probe.has_failed:
            probe.attempt(self._see, loader.key, loader.delivered, batch)

    def _see(self, loader: str, delivered: int, batch: object) -> None:
        if delivered == 1:
            is_main_thread = self._recorder.tid() == os.getpid()  # Any other may only be prefetching.
            self._recorder.note("loop", loader=loader, **(_users_loop() if is_main_thread else {}))
        self._checksums.append(checksum(batch))
        # Batches that are all alike are dummy data, or differ only where they were not read.
        if delivered == _LAST_COMPARED and len(set(self._checksums) - {None}) == len(self._checksums):
            self._recorder.note(
                "first-batches", loader=loader, checksum=checksum_of_plain(self._checksums) & _KEPT_BITS
            )


def _users_loop() -> dict[str, Any]:
    """The innermost loop of the user's that this call is in. Generators and iterators only pass batches on."""
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        is_passing_on = code.co_flags & _IS_GENERATOR or code.co_name == "__next__"
        if is_users_file(code.co_filename) and not is_passing_on and (lines := _lines_of_loop(frame)):
            names = {name for steps in lines.values() for name in _names(steps)}
            return {
                "file": code.co_filename,
                "lines": (min(lines), max(lines)),
                "evaluates": bool(names & _EVALUATES) and not names & _TRAINS,
                "picks_by_rank": any(map(_picks_by_rank, lines.values())),
            }
        frame = frame.f_back
    return {}


def _lines_of_loop(frame: FrameType) -> dict[int, list[dis.Instruction]]:
    """The instructions of the innermost loop that the frame is in, by line. A loop ends in a jump back to its start."""
    steps = {step.offset: step for step in dis.get_instructions(frame.f_code)}
    jumps = ((step.argval, step.offset) for step in steps.values() if "JUMP" in step.opname)
    start, end = max((jump for jump in jumps if jump[0] <= frame.f_lasti <= jump[1]), default=(0, -1))
    lines: dict[int, list[dis.Instruction]] = defaultdict(list)
    for first, after, line in frame.f_code.co_lines():
        if line and (own := [steps[at] for at in range(max(first, start), min(after, end + 1)) if at in steps]):
            lines[line] += own
    return lines


def _names(steps: list[dis.Instruction]) -> list[str]:
    loaded = (step.argval for step in steps if "LOAD" in step.opname and "CONST" not in step.opname)
    return [name for each in loaded for name in (each if type(each) is tuple else [each]) if type(name) is str]


def _picks_by_rank(line: list[dis.Instruction]) -> bool:
    """As in `batch[rank::ranks]`, `batch.chunk(ranks)[rank]` or `if step % ranks != rank`."""
    picks = any(step.opname.endswith(("_SLICE", "_SUBSCR")) or step.argrepr in ("[]", "%") for step in line)
    only_compares = any(step.opname == "COMPARE_OP" for step in line) and not any(
        "world" in name.lower() or name.lower().endswith("ranks") for name in _names(line)
    )
    return picks and not only_compares and any(name.lower().endswith("rank") for name in _names(line))
