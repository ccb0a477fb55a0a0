"""The screen of `looptrace top`."""

import time
from collections import defaultdict
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from looptrace.observe.blocking import blocked_on
from looptrace.observe.live.activity import Activity, Pace, activity, paces
from looptrace.observe.live.job import LiveJob
from looptrace.observe.live.lines import leading_line, recorded_stacks
from looptrace.observe.stacks.snapshot import stack_now
from looptrace.observe.stacks.tree import Frame
from looptrace.words import printable

WINDOW_NS = 10 * 10**9
_LONG_NS = 10**9  # after this long, say what it is blocked on
_FRESH_NS = 2 * 10**9

_Recorded = dict[int, tuple[int, list[Frame]]]


class Row(NamedTuple):
    who: str
    pid: int
    doing: str
    lasted: int
    is_working: bool
    line: str


class Panel(NamedTuple):
    """One loader in one rank."""

    rank: int
    name: str
    pace: Pace | None
    rows: list[Row]


def screen(panels: list[Panel]) -> RenderableType:
    has_ranks = any(panel.rank for panel in panels)
    parts: list[RenderableType] = []
    for rank, name, pace, rows in sorted(panels, key=lambda panel: panel.rank):
        parts += [_heading(f"rank {rank}  {name}" if has_ranks else name, pace), _table(rows), Text()]
    return Group(*parts) if parts else Text("The job is running, and no loader has started yet.")


def panels_of(job: LiveJob) -> list[Panel] | None:
    """Of a job that is being traced. None once no process of the job, nor its launcher, is alive here."""
    busy: dict[str | None, list[tuple[int, int, Activity]]] = defaultdict(list)
    pace: dict[str, Pace] = {}
    recorded: _Recorded = {}
    is_running = False
    for tail in job.tails():
        is_running |= "run" in tail.latest and "end" not in tail.latest
        if doing := activity(tail):
            busy[doing.loader].append((tail.latest.get("worker", {}).get("worker_id", -1), tail.pid, doing))
        if tail.functions:
            recorded.update(recorded_stacks(tail))
        if tail.loaders:
            pace.update(paces(tail, time.monotonic_ns(), WINDOW_NS))
    if not is_running:
        return None
    return [
        Panel(note["rank"], job.loader_name(key), pace.get(key), [_row(*x, recorded) for x in sorted(busy[key])])
        for key, note in job.loaders.items()
        if key in busy or key in pace
    ]


def _row(worker_id: int, pid: int, doing: Activity, recorded: _Recorded) -> Row:
    """A `worker_id` of -1 stands for the loop."""
    line = _line(pid, doing, recorded) if doing.is_working or worker_id < 0 else ""
    lasted = max(0, time.monotonic_ns() - doing.since)
    return Row("loop" if worker_id < 0 else f"worker {worker_id}", pid, doing.what, lasted, doing.is_working, line)


def _heading(name: str, pace: Pace | None) -> Text:
    facts = []
    if pace:
        counts = (("epoch", pace.epoch), ("batch", pace.batch))
        facts.append(", ".join(f"{what} {number}" for what, number in counts if number is not None))
        if pace.samples_per_second is not None:
            facts.append(f"{pace.samples_per_second:,.0f} samples/s")
        facts.append(f"the loop waits {pace.wait_fraction:.0%} of the time")
    return Text.assemble((printable(name), "bold"), *(f"   {fact}" for fact in facts if fact))


def _line(pid: int, doing: Activity, recorded: _Recorded) -> str:
    """Under Yama only the launcher may read the job, so its newest stack stands in. With --no-stacks it has none."""
    if not recorded:
        return ""
    when, stack = recorded.get(doing.tid, (0, []))
    is_current = when > min(doing.since, time.monotonic_ns() - _FRESH_NS)
    return leading_line(stack_now(pid, doing.tid) or (stack if is_current else []))


def _table(rows: list[Row]) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for who, pid, doing, lasted, is_working, line in rows:
        is_stuck = is_working and lasted > _LONG_NS
        length = f"{lasted / 1e9:.0f} s" if lasted > _LONG_NS else f"{lasted / 1e6:.0f} ms"
        cells = who, f"pid {pid}", doing, length, (is_stuck and blocked_on(pid)) or "", line
        table.add_row(*(Text(printable(cell)) for cell in cells), style="yellow" if is_stuck else None)
    return table
