"""Notices that a job has stopped moving, and says who is stuck where, and who waits for whom."""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from looptrace import words
from looptrace.attach.library import Role, Sighting, Stage
from looptrace.attach.looks import Loader, Look, Track
from looptrace.attach.member import Member
from looptrace.attach.observer import Observer
from looptrace.format import loader_name
from looptrace.observe.blocking import run_state, seconds_since_it_ran
from looptrace.observe.live.lines import as_a_traceback, leading_line, users_frames
from looptrace.observe.stacks.tree import Frame

_MOST_TOLD, _MOST_PLACES = 4, 6
_OFTEN = 0.05  # of the looks at a thread that keeps running
_LOADING = (Stage.FETCH, Stage.COLLATE)
_DOING = {
    Stage.PREPARE: "is starting an epoch of",
    Stage.SPAWN: "is starting the workers of",
    Stage.SAMPLER: "is in the sampler of",
    Stage.OUTPUT: "is waiting for the operators of",
    Stage.SHUTDOWN: "is stopping the workers of",
    Stage.FETCH: "is loading a batch of",
    Stage.COLLATE: "is collating a batch of",
}


@dataclass
class Stuck:
    """One thread, over the time for which the job has stood still."""

    track: Track
    loader: Loader | None
    since: int
    sighting: Sighting
    batch: int | None
    frames: list[Frame]
    running_on: list[tuple[str, int, str]] | None
    """None if it was mostly blocked."""
    blocked_on: str | None
    asleep_s: float | None
    """How long ago it last ran, which may be long before we came."""

    @property
    def work(self) -> str:
        batch = "a batch" if self.batch is None else f"batch {self.batch:,}"
        if self.sighting.stage is Stage.COLLATE:
            return f"collating {batch}"
        if self.sighting.sample is not None:
            return f"on sample {self.sighting.sample} of {batch}"
        return f"loading {batch}" if self.sighting.stage is Stage.FETCH else "starting"

    @property
    def whereabouts(self) -> str:
        """The end of a sentence about it, and perhaps another."""
        if self.running_on is not None and len(self.running_on) > 1:
            lines = [f"{file.rpartition('/')[2]}:{line} in {name}" for file, line, name in self.running_on]
            return f". It keeps running, through {words.listing(lines)}."
        line = words.when(self.frames, f", at {leading_line(self.frames)}")
        if self.running_on is not None:
            return f"{line}. It keeps running there, and is not blocked."
        state = self.blocked_on or "blocked"
        is_long = self.asleep_s is not None and self.asleep_s >= 2
        return f"{line}, {state}." + words.when(
            is_long, f" It has not run for {words.long_duration(self.asleep_s or 0)}."
        )

    def as_a_note(self) -> dict[str, Any]:
        stack = as_a_traceback(self.frames)
        return {"doing": self.work, "blocked": self.blocked_on, "stack": stack, "running_on": self.running_on}


@dataclass
class Standstill:
    seconds: float
    lines: list[str] = field(default_factory=list)
    """A sentence or two for each thread. Those of workers are indented."""
    awaited: list[Loader] = field(default_factory=list)
    stuck: list[Stuck] = field(default_factory=list)
    """The threads that hold the job up."""

    @property
    def known_seconds(self) -> float:
        """For how long at least those threads have not moved."""
        return max(self.seconds, min((each.asleep_s or 0 for each in self.stuck), default=0))


def still_for(observer: Observer) -> float:
    """The seconds since the job last showed that it was getting anywhere.

    A loop that waits for a loader gets somewhere when a batch comes or a sample ends. Any other gets somewhere
    whenever one of its threads is seen in a new place.
    """
    members, since = list(observer.members.values()), observer.shared.progressed_at
    callers = [track for member in members for track in member.tracks.values() if _is_calling(track)]
    if callers:
        starting = (x.tracks[x.pid] for x in members if x.is_new and x.pid in x.tracks)
        threads = [track.tid for track in starting if track.looks[-1].sighting.stage in (Stage.STEP, Stage.STARTUP)]
    else:
        threads = [tid for member in members if not member.is_worker for tid in member.process.threads]
        if not observer.shared.loaders and not any(_collective(member) for member in members):
            mains = (member.tracks[member.pid] for member in members if member.pid in member.tracks)
            since = max([since, *map(_last_ran, mains)])  # It may be busy on one line, or pass there again and again.
    return (observer.ended - max([since, *(observer.moved_at.get(tid, 0) for tid in threads)])) / 1e9


def describe(observer: Observer, seconds: float) -> Standstill:
    found, since = Standstill(seconds), observer.ended - round(seconds * 1e9)
    loops = _loops(observer)
    names = {member: _name(member, len(loops) > 1) for member in loops}
    meetings = {member: call for member in loops if (call := _collective(member)) and (len(loops) > 1 or _rank(member))}
    absent = [names[member].partition(" (")[0].lower() for member in loops if member not in meetings]
    for member in sorted(loops, key=meetings.__contains__):
        callers = [track for track in member.tracks.values() if _is_calling(track)]
        for track in callers:
            _describe_wait(found, observer, names[member], track, since)
        if not callers:
            stuck = _stuck(observer, member.tracks[member.pid], None, since, None)
            where = f"in {meetings[member]}" if member in meetings else "in its own code"
            found.lines.append(f"{names[member]} is {where}{_after(member)}{stuck.whereabouts}")
            if member in meetings:
                found.lines[-1] += f" {_waits_for(meetings[member], absent, len(loops), _rank(member))}"
            found.stuck += [stuck] * (member not in meetings or not absent)
    return found


def _describe_wait(found: Standstill, observer: Observer, name: str, caller: Track, since: int) -> None:
    loader = caller.looks[-1].loader
    assert loader and loader.latest
    found.awaited.append(loader)
    position, title = (
        loader.latest[1],
        loader_name({"title": loader.title, "file": loader.site[0], "line": loader.site[1]}),
    )
    own = _stuck(observer, caller, loader, since, position.delivered)
    if own.sighting.stage in _DOING:
        doing = f"is {own.work} of" if own.sighting.stage in _LOADING else _DOING[own.sighting.stage]
        found.lines.append(f"{name} {doing} {title}{own.whereabouts}")
        found.stuck.append(own)
    else:
        found.lines.append(f"{name} is waiting for batch {position.delivered:,} of {title}.")
    empty_tasks = position.task - position.delivered if position.task else 0
    busy, idle, gone = list[tuple[int, Stuck]](), list[int](), list[int]()
    for number, thread in enumerate(loader.epochs[-1].workers):
        if not (track := observer.shared.tracks.get(thread)) or track.pid not in observer.members:
            gone += [number] * (number not in position.spent_workers)
        elif (sighting := track.looks[-1].sighting).stage is Stage.IDLE and not _is_stopped(track):
            idle.append(number)
        else:
            has_batch = sighting.task is not None and loader.description.deals_batches
            batch = (sighting.task or 0) - empty_tasks if has_batch else None
            busy.append((number, _stuck(observer, track, loader, since, batch)))
    busy.sort(key=lambda pair: pair[1].batch or 0)
    found.stuck += (stuck for _, stuck in busy)
    for number, stuck in busy[:_MOST_TOLD]:
        doing = "waiting for work" if stuck.sighting.stage is Stage.IDLE else stuck.work
        found.lines.append(f"  Worker {number} (pid {stuck.track.pid}) is {doing}{stuck.whereabouts}")
    for line, count in Counter(leading_line(stuck.frames) for _, stuck in busy[_MOST_TOLD:]).most_common(_MOST_TOLD):
        found.lines.append(f"  {words.count(count, 'more worker')} {'is' if count == 1 else 'are'} at {line}.")
    for numbers, singular, plural in ((gone, "has ended", "have ended"), (idle, "is idle", "are idle")):
        if numbers:
            who = words.ranks(numbers).replace("rank", "Worker")
            found.lines.append(f"  {who} {plural if len(numbers) > 1 else singular}.")


def _stuck(observer: Observer, track: Track, loader: Loader | None, since: int, batch: int | None) -> Stuck:
    last = track.looks[-1]
    same = list(itertools.takewhile(lambda look: look.sighting == last.sighting, reversed(track.looks)))
    looks = [look for look in same if look.time >= since] or [last]
    stacks = Counter(look.stack for look in looks if look.stack)
    frames = observer.tree.frames(max(stacks, key=stacks.__getitem__, default=0))
    if 2 * sum(look.is_ready for look in looks) > len(looks):
        return Stuck(track, loader, same[-1].time, last.sighting, batch, frames, _places(observer, looks), None, None)
    blocker = Counter(look.blocked_on for look in looks if not look.is_ready).most_common(1)[0][0]
    state = "stopped by a signal or a debugger" if _is_stopped(track) else blocker and f"blocked on {blocker}"
    asleep = seconds_since_it_ran(track.pid, track.tid)
    return Stuck(track, loader, same[-1].time, last.sighting, batch, frames, None, state, asleep)


def _places(observer: Observer, looks: list[Look]) -> list[tuple[str, int, str]]:
    """The user's lines that a running thread was often on, innermost in each look."""
    innermost = (frame for look in looks for frame in users_frames(observer.tree.frames(look.stack))[-1:])
    seen = Counter((frame.function.file, frame.line, frame.function.name) for frame in innermost)
    return sorted(place for place, count in seen.most_common(_MOST_PLACES) if count >= _OFTEN * len(looks))


def _loops(observer: Observer) -> list[Member]:
    """The processes that train: those with a loader, a rank or a collective call, or else the newest."""
    members = [x for x in observer.members.values() if not x.is_worker and x.pid in x.tracks and x.tracks[x.pid].looks]
    parents = {
        x.process.parent for x in members if x.rank
    }  # A launcher has the variables of a rank of the one above it.
    loops = [x for x in members if x.loaders or _collective(x) or (x.rank and x.process not in parents)]
    own = [x for x in members if not x.start_method]
    return sorted(loops or own[-1:] or members[:1], key=lambda member: _rank(member) or (0, 0))


def _rank(member: Member) -> tuple[int, int] | None:
    facts = (loader.description.facts for loader in member.loaders)
    return next(((each["rank"], each["world_size"]) for each in facts if "rank" in each), member.rank)


def _name(member: Member, is_one_of_several: bool) -> str:
    if rank := _rank(member):
        return f"Rank {rank[0]} (pid {member.pid})"
    return f"Process {member.pid}" if is_one_of_several else f"The main process (pid {member.pid})"


def _after(member: Member) -> str:
    counts = [loader.latest[1].delivered for loader in member.loaders if loader.handle and loader.latest]
    return f" after {words.count(max(counts), 'batch')} of this epoch" if counts else ""


def _waits_for(call: str, absent: list[str], here: int, rank: tuple[int, int] | None) -> str:
    probably = words.when(call == "backward", "probably ")  # It may only be computing.
    if absent:
        return f"It {probably}waits for {words.listing(absent)}."
    if rank and rank[1] > here:
        return f"It {probably}waits for a rank that has ended or is on another machine."
    return "Every rank is in such a call, so they may be in different ones."


def _collective(member: Member) -> str | None:
    thread = member.process.threads.get(member.pid)
    calls = member.calls(thread) if thread else []
    return next(filter(None, (view.collective(calls) for view in member.views)), None)


def _is_calling(track: Track) -> bool:
    return track.role is Role.CALLER and bool(track.looks) and bool((x := track.looks[-1].loader) and x.latest)


def _is_stopped(track: Track) -> bool:
    return run_state(track.pid, track.tid) in (b"T", b"t")


def _last_ran(track: Track) -> int:
    """One that only wakes now and then to look at its children, as a launcher does, counts as asleep."""
    recent = track.looks[-8:]
    is_busy = any(look.is_ready for look in recent) or (len(recent) > 1 and len({x.cpu for x in recent}) > 2)
    return recent[-1].time if is_busy else 0
