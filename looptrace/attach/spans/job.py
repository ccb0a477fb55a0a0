"""Works out the spans and notes of every loader that was watched."""

import functools
import itertools
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from looptrace import words
from looptrace.attach.library import Stage
from looptrace.attach.looks import Loader, Look, Track
from looptrace.attach.member import Member
from looptrace.attach.observer import Observer
from looptrace.attach.sources import Sources, loader_line, loop_line
from looptrace.attach.spans.callers import Calls, calls_of, take_turns, write_calls
from looptrace.attach.spans.passes import passes_of
from looptrace.attach.spans.pools import write_pool
from looptrace.attach.spans.relays import Relay
from looptrace.attach.spans.sheet import Sheet, Spans
from looptrace.attach.spans.workers import seen_loading, write_helpers, write_workers
from looptrace.attach.standstill import Standstill, Stuck
from looptrace.format import UNKNOWN, Kind, Outcome, loader_name

_MOST, _FEWEST_LOOKS_AN_EPOCH = 0.9, 3
_LOADING = (Stage.FETCH, Stage.COLLATE)


def work_out(observer: Observer, stems: Mapping[int, str], sources: Sources, standstill: Standstill | None) -> Sheet:
    """`stems` are the names of the processes' capture files, by pid."""
    sheet, planned = Sheet(), dict[Loader, tuple[list[Calls], Relay | None]]()
    members = {member.pid: member for member in observer.all_members}
    for serial, loader in enumerate(observer.shared.loaders, 1):
        stages = [look.stage_for(loader) for epoch in loader.epochs for look, _ in epoch.seen]
        if stages and (doubt := loader.view.doubt(loader.title, stages)):
            sheet.remarks.append(doubt)
        elif stages:
            caller, main = loader.caller, members[loader.caller.pid].tracks.get(loader.caller.pid)
            relay = Relay(loader, main, observer.tree, sources) if main and main is not caller else None
            if relay and relay.does_main_work and not relay.is_evident:
                sheet.remarks.append(
                    f"{loader.title} is iterated by a thread that is not the main one, and the wait is that thread's. "
                    "If it prefetches for the loop, the loop may wait less."
                )
            relay = relay if relay and relay.is_evident else None
            stage_of = relay.callers_stage if relay else functools.partial(Look.stage_for, loader=loader)
            passes = passes_of(loader, stage_of, caller.pid in observer.members)
            if any(each.is_delivered.any() for each in passes) or (standstill and loader in standstill.awaited):
                planned[loader] = calls_of(loader, f"{stems[caller.pid]}/{serial}", passes), relay
    for caller in {loader.caller for loader in planned}:
        take_turns([calls for loader, (own, _) in planned.items() if loader.caller is caller for calls in own])
    for loader, (epochs, relay) in planned.items():
        loading = seen_loading(epochs, observer.shared.tracks)
        facts = _facts(loader, members[loader.caller.pid], epochs, loading, observer) | _site(loader, planned, sources)
        size = _usual_size(loader, loading)
        if size is None and any(calls.of.is_delivered.any() for calls in epochs):
            sheet.remarks.append(
                f"{loader_name(facts)}: What it yields may be batches of its own making. Their size cannot be seen "
                "from outside, so each counts as one sample."
            )
        if len(epochs) > 2 and statistics.median(len(epoch.seen) for epoch in loader.epochs) < _FEWEST_LOOKS_AN_EPOCH:
            sheet.remarks.append(
                f"{loader_name(facts)}: Its epochs are so short that whole ones may have passed unseen, so its real "
                "rate may be higher. `looptrace run` counts them all."
            )
        sheet.note(loader.caller.pid, "loader", key=epochs[0].key, **facts)
        for topic, fields in loader.description.notes:
            sheet.note(loader.caller.pid, topic, loader=epochs[0].key, **fields)
        for calls in epochs:
            write_calls(sheet, calls, size or 1)
        in_a_pool = write_pool(sheet, epochs, _family_of(loader.caller.pid, members), size or 1)
        if (share := min(in_a_pool, write_workers(sheet, epochs, observer.shared.tracks, size or 1))) < _MOST:
            sheet.remarks.append(
                f"{loader_name(facts)}: Its workers come and go too often to follow them all. {words.percent(share)} "
                "of them were watched, and stand for the rest."
            )
        write_helpers(sheet, epochs, observer.shared.tracks)
        if relay:
            relay.write(sheet, epochs)
        if standstill and loader in standstill.awaited:
            _leave_open(sheet, epochs[-1], [each for each in standstill.stuck if each.loader is loader])
    return sheet


def _family_of(pid: int, members: Mapping[int, Member]) -> list[Track]:
    """The tracks of a process and of its children."""
    near = (x for x in members.values() if pid in (x.pid, x.process.parent and x.process.parent.pid))
    return [track for member in near for track in member.tracks.values()]


def _usual_size(loader: Loader, loading: list[Look]) -> int | None:
    """A batch sampler of the user's own need not say how large its batches are."""
    seen = {(look.sighting.task, look.sighting.size) for look in loading if look.sighting.size}
    size: int | None = loader.description.facts["settings"]["batch_size"]
    return size or (round(statistics.mean(size or 0 for _, size in seen)) if seen else None)


def _site(loader: Loader, everyones: Iterable[Loader], sources: Sources) -> dict[str, Any]:
    """A loader is matched across ranks by its name, so a rank that was never seen calling it goes by one that was."""
    twins = (x for x in everyones if x.title == loader.title and x.caller.pid != loader.caller.pid)
    called = next((x for x in (loader, *twins) if x.has_been_called), None)
    file, line = (called or loader).site
    built_at = loader_line(sources.text(file), line)
    line = line if called else loop_line(sources.text(file), line)
    return {"file": file, "line": built_at or line, "is_named_by_its_loop": built_at is None}


def _facts(
    loader: Loader, member: Member, epochs: list[Calls], loading: list[Look], observer: Observer
) -> dict[str, Any]:
    first, (rank, ranks) = epochs[0].of, member.rank or (0, 1)
    workers = filter(None, (observer.shared.tracks.get(x) for calls in epochs for x in calls.of.epoch.workers))
    positions = (position for epoch in loader.epochs for _, position in epoch.seen)
    return {
        "kind": loader.view.kind,
        "rank": rank,
        "world_size": ranks,
        "cores": loader.caller.cores,
        "start_method": next((track.start_method for track in workers), None),
        "joined_at": int(first.first + first.skipped) if first.skipped else None,
        "has_spent_workers": any(position.spent_workers for position in positions),
        "queued_for_a_lock": sum(look.waits_for_a_peer for look in loading) / max(1, len(loading)),
        **loader.description.facts,
    }


def _leave_open(sheet: Sheet, calls: Calls, stuck: list[Stuck]) -> None:
    """The wait that had brought no batch when we stopped, and the fetches that held it up."""
    loader, subject, epoch = calls.loader, {"loader": calls.key}, calls.of.number

    def begin(kind: Kind, track: Track, since: int, **fields: Any) -> None:
        start = np.array([since], float)
        spans = Spans(kind, track.tid, subject, start, start, np.zeros((1, 3)), epoch, outcome=Outcome.OPEN)
        sheet.add(track, spans._replace(**fields))
        for stage in _LOADING if kind is Kind.FETCH else ():
            sheet.mark(track, loader if track is loader.caller else None, stage, start, start + np.inf)

    last_delivery = calls.costs.edges[-2]
    waiting = itertools.takewhile(lambda look: look.loader is loader, reversed(loader.caller.looks))
    since = max(last_delivery, min(look.time for look in waiting)) + 1
    begin(Kind.WAIT, loader.caller, since, batch=calls.of.batches[-1])
    for each in (each for each in stuck if each.sighting.stage in _LOADING):
        track, start, sample = each.track, max(each.since, since + 1), each.sighting.sample
        # What was worked out for a fetch that was seen only in part would stand beside the open one.
        sheet.drop_last_part(track)
        batch = UNKNOWN if each.batch is None else each.batch
        collate_start = start if each.sighting.stage is Stage.COLLATE else 0
        begin(
            Kind.FETCH,
            track,
            start,
            batch=batch,
            collate_start=collate_start,
            sample=None if sample is None else (sample, start),
        )
        sheet.note(track.pid, "stall", pid=track.pid, time=track.looks[-1].time, since=int(start), **each.as_a_note())
