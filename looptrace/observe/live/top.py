"""The screen of `looptrace top`."""

import time
from collections import defaultdict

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

_WINDOW_NS = 10 * 10**9
_LONG_NS = 10**9  # after this long, say what it is blocked on
_FRESH_NS = 2 * 10**9

_Row = tuple[int, int, Activity]  # worker id or -1 for the loop, pid, and what it is doing


def screen(job: LiveJob) -> RenderableType | None:
    """None once no process of the job, nor its launcher, is alive here."""
    rows: dict[str | None, list[_Row]] = defaultdict(list)
    pace: dict[str, Pace] = {}
    recorded: dict[int, tuple[int, list[Frame]]] = {}
    is_running = False
    for tail in job.tails():
        is_running |= "run" in tail.latest and "end" not in tail.latest
        if doing := activity(tail):
            rows[doing.loader].append((tail.latest.get("worker", {}).get("worker_id", -1), tail.pid, doing))
        if tail.functions:
            recorded.update(recorded_stacks(tail))
        if tail.loaders:
            pace.update(paces(tail, time.monotonic_ns(), _WINDOW_NS))
    if not is_running:
        return None
    shown = sorted((key for key in job.loaders if key in rows or key in pace), key=lambda key: job.loaders[key]["rank"])
    has_ranks = any(note["rank"] for note in job.loaders.values())
    parts: list[RenderableType] = []
    for key in shown:
        rank = f"rank {job.loaders[key]['rank']}  " if has_ranks else ""
        parts += [_heading(rank + job.loader_name(key), pace.get(key)), _table(sorted(rows[key]), recorded), Text()]
    return Group(*parts) if parts else Text("The job is running, and no loader has started yet.")


def _heading(name: str, pace: Pace | None) -> Text:
    facts = []
    if pace:
        facts.append(f"epoch {pace.epoch}" + ("" if pace.batch is None else f", batch {pace.batch}"))
        if pace.samples_per_second is not None:
            facts.append(f"{pace.samples_per_second:,.0f} samples/s")
        facts.append(f"the loop waits {pace.wait_fraction:.0%} of the time")
    return Text.assemble((printable(name), "bold"), *(f"   {fact}" for fact in facts))


def _line(pid: int, doing: Activity, recorded: dict[int, tuple[int, list[Frame]]]) -> str:
    """Under Yama only the launcher may read the job, so its newest stack stands in. With --no-stacks it has none."""
    if not recorded:
        return ""
    when, stack = recorded.get(doing.tid, (0, []))
    is_current = when > min(doing.since, time.monotonic_ns() - _FRESH_NS)
    return leading_line(stack_now(pid, doing.tid) or (stack if is_current else []))


def _table(rows: list[_Row], recorded: dict[int, tuple[int, list[Frame]]]) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for worker_id, pid, doing in rows:
        lasted = max(0, time.monotonic_ns() - doing.since)
        is_stuck = doing.is_working and lasted > _LONG_NS
        cells = (
            "loop" if worker_id < 0 else f"worker {worker_id}",
            f"pid {pid}",
            doing.what,
            f"{lasted / 1e9:.0f} s" if lasted > _LONG_NS else f"{lasted / 1e6:.0f} ms",
            (is_stuck and blocked_on(pid)) or "",
            _line(pid, doing, recorded) if doing.is_working or worker_id < 0 else "",
        )
        table.add_row(*(Text(printable(cell)) for cell in cells), style="yellow" if is_stuck else None)
    return table
