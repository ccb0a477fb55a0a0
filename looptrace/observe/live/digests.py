"""Once the budget is spent, sums up a sample of the newest batches now and then, so that a change still shows."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from looptrace.format import Kind, Outcome
from looptrace.observe.live.job import LiveJob

_KINDS = {kind: kind.name.lower() for kind in (Kind.WAIT, Kind.STEP, Kind.FETCH, Kind.SAMPLER, Kind.TAKE)}
_MOST_EVENTS = 400  # of each process
_SHORTEST_NS, _GROWTH = 10**9, 0.02  # so that a month's run has fewer than a thousand


class Digests:
    def __init__(self, capture: Path, spent_at: int) -> None:
        self._job = LiveJob([capture])
        self._spent_at = self._since = spent_at

    def if_due(self) -> Iterator[dict[str, Any]]:
        """The fields of a `digest` note for each loader that is at work."""
        start, end = self._since, time.monotonic_ns()
        if end - start < max(_SHORTEST_NS, _GROWTH * (end - self._spent_at)):
            return
        self._since = end
        sums: dict[str, dict[str, list[int]]] = defaultdict(dict)
        for tail in self._job.tails():
            for event in itertools.islice(tail.newest_events(), _MOST_EVENTS):
                loader, kind = tail.subjects.get(event.subject, {}).get("loader"), _KINDS.get(event.kind)
                if loader and kind and event.outcome == Outcome.DONE and event.end > start:
                    figures = 1, event.end - event.start, max(0, event.cpu), max(0, event.queued)
                    sums[loader][kind] = [*map(sum, zip(sums[loader].get(kind, (0,) * 4), figures, strict=True))]
        for loader, kinds in sums.items():
            if "take" not in kinds:  # the steps of a thread that prefetches would be mixed with its loop's
                yield {"loader": loader, "start": start, "end": end, "kinds": kinds}
