"""`looptrace top PID`: a job that was started without us, as it is now."""

import time
from bisect import bisect_left

from looptrace.attach.library import Sighting, Stage
from looptrace.attach.looks import Loader, Track
from looptrace.attach.observer import Observer
from looptrace.format import loader_name
from looptrace.observe.live.activity import Pace
from looptrace.observe.live.lines import leading_line
from looptrace.observe.live.top import WINDOW_NS, Panel, Row
from looptrace.observe.stacks.tree import CallTree

_MOST_NODES = 200_000
_IN_THE_LOOP = {Stage.STEP: "in its own code", Stage.PREPARE: "starting an epoch", Stage.SPAWN: "starting an epoch"}
_IN_A_WORKER = {Stage.STEP: "starting", Stage.STARTUP: "starting", Stage.IDLE: "waiting for work"}


class Top:
    def __init__(self, roots: list[int], watch: tuple[str, ...]) -> None:
        self._observer = Observer(roots, watch, CallTree(_MOST_NODES))
        self._since: dict[Track, tuple[Sighting, int]] = {}

    def watch(self, seconds: float) -> list[Panel] | None:
        """None once the job has ended."""
        observer = self._observer
        observer.run(seconds, lambda: False)
        if observer.has_job_ended:
            return None
        observer.forget(before=observer.ended - WINDOW_NS)
        self._since = {track: self._since[track] for track in observer.shared.tracks.values() if track in self._since}
        loaders = [loader for loader in observer.shared.loaders if loader.epochs]
        if not loaders:
            tracks = (x.tracks[x.pid] for x in observer.members.values() if x.pid in x.tracks)
            rows = [self._row("process", track, "in its own code", False) for track in tracks if track.looks]
            return [Panel(0, "No loader has been seen yet.", None, rows)]
        return list(map(self._panel, loaders))

    def _panel(self, loader: Loader) -> Panel:
        caller, observer = loader.caller, self._observer
        last, facts = caller.looks[-1], loader.description.facts
        stage = last.stage_for(loader)
        is_loading = stage in (Stage.FETCH, Stage.COLLATE)
        doing = _loading(last.sighting) if is_loading else _IN_THE_LOOP.get(stage, "waiting for a batch")
        rows = [self._row("loop", caller, doing, is_loading)]
        for number, thread in enumerate(loader.epochs[-1].workers):
            if (track := observer.shared.tracks.get(thread)) and track.looks and track.pid in observer.members:
                sighting = track.looks[-1].sighting
                doing = _IN_A_WORKER.get(sighting.stage) or _loading(sighting)
                rows.append(self._row(f"worker {number}", track, doing, sighting.stage is not Stage.IDLE))
        member = observer.members.get(caller.pid)
        name = loader_name({"title": loader.title, "file": loader.site[0], "line": loader.site[1]})
        return Panel(facts.get("rank", member.rank[0] if member and member.rank else 0), name, _pace(loader), rows)

    def _row(self, who: str, track: Track, doing: str, is_working: bool) -> Row:
        last = track.looks[-1]
        first = len(track.looks) - 1
        while first and track.looks[first - 1].sighting == last.sighting:
            first -= 1
        earlier = self._since.get(track)  # It may have begun before the oldest look that is kept.
        since = earlier[1] if earlier and not first and earlier[0] == last.sighting else track.looks[first].time
        self._since[track] = last.sighting, since
        line = leading_line(self._observer.tree.frames(last.stack)) if is_working or who in ("loop", "process") else ""
        return Row(who, track.pid, doing, time.monotonic_ns() - since, is_working, line)


def _loading(sighting: Sighting) -> str:
    if sighting.stage is Stage.COLLATE:
        return "collating"
    if sighting.sample is not None:
        return f"in sample {sighting.sample}"
    return "loading a batch" if sighting.loaded is None else f"in item {sighting.loaded + 1} of its batch"


def _pace(loader: Loader) -> Pace:
    """An epoch's number cannot be seen, and nor can the rate of calls that are too short to count."""
    looks, epochs = loader.caller.looks, loader.epochs
    looks = looks[bisect_left(looks, epochs[0].seen[0][0].time, key=lambda look: look.time) :]
    stages = [look.stage_for(loader) for look in looks] or [Stage.STEP]
    batches = sum(epoch.seen[-1][1].delivered for epoch in epochs) - epochs[0].seen[0][1].delivered
    size, seconds = loader.description.facts["settings"]["batch_size"], (looks[-1].time - looks[0].time) / 1e9
    is_counted = size and seconds and not loader.view.doubt(loader.title, stages)
    delivered = epochs[-1].seen[-1][1].delivered
    rate = batches * size / seconds if is_counted else None
    return Pace(None, delivered - 1 if delivered else None, rate, 1 - stages.count(Stage.STEP) / len(stages))
