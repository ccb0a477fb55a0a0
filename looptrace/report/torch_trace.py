"""A torch.profiler trace, moved onto a run's clock."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from looptrace.errors import LooptraceError
from looptrace.read import Capture
from looptrace.report.chrome import Event
from looptrace.report.selection import Stretch

_GZIP_MAGIC = b"\x1f\x8b"
_FIRST_ID = 2_000_000_000  # beyond our own pids and thread ids, and within Perfetto's 32 bits
_FLOW_PHASES = ("s", "t", "f")


def torch_events(path: Path, capture: Capture, window: Stretch) -> list[Event]:
    """The events that touch `window`, in processes of their own.

    On the loop's real thread they would cross our steps and waits, and Perfetto would drop one or the other.
    """
    trace = _read(path)
    shift = trace.get("baseTimeNanoseconds", 0) - capture.unix_origin
    timed = [event for event in trace["traceEvents"] if event.get("ph") != "M" and "ts" in event]
    extents = [_extent(event, shift) for event in timed]
    if not any(end >= 0 and start <= capture.end for start, end in extents):
        raise LooptraceError(f"{path} was not recorded during this run: {_how_far_off(extents, capture)}")
    first, last = max(window[0], 0), window[1]
    is_shown = [start <= last and end >= first and start >= 0 for start, end in extents]
    broken_arrows = {_arrow(event) for event, shown in zip(timed, is_shown, strict=True) if not shown} - {None}
    events = [
        {**event, "ts": start / 1000}
        for event, (start, _), shown in zip(timed, extents, is_shown, strict=True)
        if shown and _arrow(event) not in broken_arrows
    ]
    return _rehoused(events, [event for event in trace["traceEvents"] if event.get("ph") == "M"])


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        trace = json.loads(gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data, strict=False)
    except OSError as error:
        raise LooptraceError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, RecursionError, zlib.error) as error:
        raise LooptraceError(f"{path} is not whole JSON, plain or gzipped: {error}") from None
    events = trace.get("traceEvents") if isinstance(trace, dict) else None
    if (
        not isinstance(events, list)
        or not all(map(_is_event, events))
        or type(trace.get("baseTimeNanoseconds", 0)) is not int
        or "unix_origin_ns" in str(trace.get("otherData"))
    ):
        raise LooptraceError(f"{path} is not a torch.profiler trace. Save one with profile.export_chrome_trace(path).")
    return dict(trace)


def _is_event(event: object) -> bool:
    return (
        isinstance(event, dict)
        and all(isinstance(time := event.get(name, 0), int | float) and abs(time) < 2**63 for name in ("ts", "dur"))
        and not any(isinstance(event.get(name), list | dict) for name in ("name", "cat", "id", "pid", "tid"))
        and isinstance(event.get("args", {}), dict)
    )


def _extent(event: Event, shift: int) -> Stretch:
    """In integers: a float cannot hold Unix time to the nanosecond."""
    whole, fraction = divmod(event["ts"], 1)
    start = int(whole) * 1000 + round(fraction * 1000) + shift
    return start, start + round(event.get("dur", 0) * 1000)


def _how_far_off(extents: list[Stretch], capture: Capture) -> str:
    if not extents:
        return "it holds no events."
    start, end = min(start for start, _ in extents), max(end for _, end in extents)
    if end < 0:
        return f"it ends {-end / 1e9:,.1f} s before the run begins."
    return f"it begins {(start - capture.end) / 1e9:,.1f} s after the run ends."


def _arrow(event: Event) -> tuple[object, object] | None:
    return (event.get("cat"), event.get("id")) if event.get("ph") in _FLOW_PHASES else None


def _rehoused(events: list[Event], metadata: list[Event]) -> list[Event]:
    """torch's pids are real ones, device numbers or words. They and its arrows get numbers that are not ours."""
    pids: dict[object, int] = {}
    tids: dict[tuple[object, object], int] = {}
    arrows: dict[tuple[object, object], int] = {}
    for event in events:
        pid, tid = event.get("pid"), event.get("tid")
        event["pid"] = pids.setdefault(pid, _FIRST_ID + len(pids) + len(tids))
        event["tid"] = tids.setdefault((pid, tid), _FIRST_ID + len(pids) + len(tids))
        if arrow := _arrow(event):
            event["id"] = arrows.setdefault(arrow, _FIRST_ID + len(arrows))
    known = {(note.get("name"), note.get("pid"), note.get("tid")): note.get("args", {}) for note in metadata}
    for pid, number in pids.items():
        label = known.get(("process_labels", pid, 0), {}).get("labels", pid)
        name = f"torch.profiler {label}".strip()
        events.append({"ph": "M", "name": "process_name", "pid": number, "tid": number, "args": {"name": name}})
    for (pid, tid), number in tids.items():
        name = known.get(("thread_name", pid, tid), {}).get("name") or str(tid) or "marks"
        events.append({"ph": "M", "name": "thread_name", "pid": pids[pid], "tid": number, "args": {"name": name}})
    return events
