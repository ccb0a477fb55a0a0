"""For a loader that keeps no count of its batches: its calls are counted as they are seen."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from looptrace import words
from looptrace.attach.library import Position, Sighting, Stage

_MOST_GLIMPSED = 0.2  # If more calls or steps than this were seen only once, some are likely not to have been seen.
_FEWEST_RUNS = 4


@dataclass
class SeenCalls:
    title: str
    returned: int = 0
    is_running: bool = False

    def position(self, handle: int, sighting: Sighting | None) -> Position:
        self.returned += self.is_running and sighting is None
        self.is_running = sighting is not None
        return Position(None, self.returned, handle)


def why_uncounted(title: str, stages: Sequence[Stage], command: str) -> str | None:
    """`stages` are those of its thread, look after look, and `command` is one that would count the calls."""
    runs = [(stage, len(list(run))) for stage, run in itertools.groupby(stages)][1:-1]
    lengths = ([length for stage, length in runs if (stage is Stage.STEP) == is_step] for is_step in (False, True))
    is_resolved = all(each.count(1) <= _MOST_GLIMPSED * len(each) for each in lengths)
    if is_resolved and (len(runs) >= _FEWEST_RUNS or Stage.STEP not in stages):
        return None
    return (
        f"{title} took {words.percent(1 - stages.count(Stage.STEP) / len(stages))} of its thread's time. Its calls "
        "could not be counted from outside, because they or the steps between them are too short, so there is no "
        f"rate or gain for it. `{command}` gives those."
    )
