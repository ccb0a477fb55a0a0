"""The spans and notes that have been worked out for a job's processes, and where its stacks belong among them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from looptrace.attach.library import Stage
from looptrace.attach.looks import Loader, Stack, Track
from looptrace.attach.spans.estimate import Array
from looptrace.format import UNKNOWN, Kind, Outcome

_OUTSIDE_ALL_SPANS = (Stage.STEP, Stage.IDLE, Stage.STARTUP)


class Spans(NamedTuple):
    """Of one kind, on one thread. Each field from `start` on is an array, or one value for them all."""

    kind: Kind
    tid: int
    subject: dict[str, Any]
    start: Array
    end: Array
    amounts: Array
    """In the columns of an `Estimate`."""
    epoch: Any = UNKNOWN
    batch: Any = UNKNOWN
    size: Any = UNKNOWN
    value: Any = 0
    outcome: Any = Outcome.DONE
    collate_start: Any = 0
    others: Any = 0
    sample: tuple[int, int] | None = None
    """For a fetch that is still open: the index of its sample, and when it was first seen on it."""


@dataclass
class Sheet:
    spans: dict[int, list[Spans]] = field(default_factory=lambda: defaultdict(list))
    notes: dict[int, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    """Both by pid."""
    lifetimes: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Of workers, as far as they lie within the watch."""
    remarks: list[str] = field(default_factory=list)
    """What the user must know about how much was seen."""
    _stretches: dict[tuple[int, Loader | None, Stage], list[Array]] = field(default_factory=lambda: defaultdict(list))
    _busy: dict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))

    def add(self, track: Track, spans: Spans, where: Any = True) -> None:
        chosen = np.broadcast_to(where, spans.start.shape)
        if chosen.any():
            arrays = {name: value[chosen] for name, value in spans._asdict().items() if isinstance(value, np.ndarray)}
            self.spans[track.pid].append(spans._replace(**arrays))

    def drop_last_part(self, track: Track) -> None:
        """Takes back a thread's last fetch, if only a part of it was seen."""
        all_spans = self.spans[track.pid]
        for place, spans in enumerate(all_spans):
            if spans.kind is Kind.FETCH and np.ravel(spans.outcome)[-1] == Outcome.SEEN_IN_PART:
                self.add(track, all_spans.pop(place), np.arange(len(spans.start)) < len(spans.start) - 1)
                return

    def note(self, pid: int, topic: str, /, **fields: Any) -> None:
        self.notes[pid].append({"topic": topic, **fields})

    def mark(self, track: Track, loader: Loader | None, stage: Stage, start: Array, end: Array) -> None:
        """Say when a thread was in a stage, by the spans."""
        stretches = np.column_stack([start, end])[end - start > 2]
        self._stretches[track.tid, loader, stage].append(stretches)
        self._busy[track.tid].append(stretches)

    def placed(self, stacks: list[Stack]) -> list[Stack]:
        """Each stack, moved into the nearest span of the stage that it was seen in.

        A reader ties a stack to whichever span it falls in. The spans are estimates, and the stack's stage is certain.
        """
        found: list[Stack] = []
        alike: dict[tuple[int, Loader | None, Stage], list[Stack]] = defaultdict(list)
        for stack in stacks:
            if stack.look and stack.tid in self._busy:
                alike[stack.tid, stack.look.loader, stack.look.sighting.stage].append(stack)
            else:
                found.append(stack)
        for key, own in alike.items():
            is_outside = key[2] in _OUTSIDE_ALL_SPANS or key not in self._stretches
            stretches = _gaps(_sorted(self._busy[key[0]])) if is_outside else _sorted(self._stretches[key])
            if len(stretches):
                times = _nearest(np.array([stack.time for stack in own], float), stretches)
                found += (stack._replace(time=int(time)) for stack, time in zip(own, times, strict=True))
        return sorted(found, key=lambda stack: stack.time)


def _sorted(parts: list[Array]) -> Array:
    stretches = np.concatenate(parts)
    return np.asarray(stretches[np.argsort(stretches[:, 0])])


def _gaps(stretches: Array) -> Array:
    starts, ends = np.append(-np.inf, np.maximum.accumulate(stretches[:, 1])), np.append(stretches[:, 0], np.inf)
    return np.asarray(np.column_stack([starts, ends])[ends - starts > 2])


def _nearest(times: Array, stretches: Array) -> Array:
    after = np.searchsorted(stretches[:, 0], times)
    choices = (stretches[np.clip(place, 0, len(stretches) - 1)] for place in (after - 1, after))
    earlier, later = (np.clip(times, each[:, 0] + 1, each[:, 1] - 1) for each in choices)
    return np.where(abs(earlier - times) <= abs(later - times), earlier, later)
