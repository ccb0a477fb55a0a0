"""Gathers what report.html shows."""

import shlex
from dataclasses import asdict
from typing import Any

import looptrace
from looptrace.findings.hotspots import stands_out
from looptrace.read import Capture
from looptrace.report.brief import brief_of, loader_brief
from looptrace.report.html.bars import pack_bars
from looptrace.report.html.document import document
from looptrace.report.html.series import series
from looptrace.report.html.stacks import pack_stacks
from looptrace.report.html.statistics import statistics
from looptrace.report.selection import finding_starts, thinned

PAGE_BUDGET = 1_500_000  # spans
LARGEST_PAGE = 25_000_000  # bytes

_SMALLEST_BUDGET = 10_000
_STYLES = ("timeline/timeline.css", "flames/flames.css")
_LANE_COLUMNS = ("process", "tid", "role", "name", "loader", "worker_id", "has_spans", "cpu", "queued")
_PROCESS_FIELDS = ("host", "pid", "label", "role", "rank", "loader", "epoch", "start", "end", "exit_status")


def _advice(loader: dict[str, Any]) -> dict[str, Any]:
    return asdict(loader_brief(loader))


def _of_the_ranks_shown(summary: dict[str, Any], capture: Capture) -> dict[str, Any]:
    """With each loader under the id that it has in the capture, which may hold only some of the job's parts."""
    ids = {loader.key: loader.id for loader in capture.loaders if loader.rank in capture.ranks}
    return {**summary, "loaders": [{**x, "id": ids[x["key"]]} for x in summary["loaders"] if x["key"] in ids]}


def _without_chance_lines(entry: dict[str, Any]) -> dict[str, Any]:
    """A line whose share is not clearly more than its sampling error may have been caught by chance."""
    return {**entry, "hotspots": [*filter(stands_out, entry["hotspots"])]}


def render_page(capture: Capture, summary: dict[str, Any], budget: int = PAGE_BUDGET) -> bytes:
    summary = _without_chance_lines(summary) | {"loaders": [*map(_without_chance_lines, summary["loaders"])]}
    name, brief = capture.folder.resolve().name, brief_of(summary)
    summary = _of_the_ranks_shown(summary, capture)
    data = {
        "name": name,
        "version": looptrace.__version__,
        "began": capture.unix_origin // 10**6,
        "end": capture.end,
        "is_sampled": capture.is_sampled,
        "estimated": capture.job.watching and capture.job.watching.note,
        "summary": summary,
        "brief": asdict(brief) | {"loaders": {x["id"]: _advice(x) for x in summary["loaders"]}},
        "folder": shlex.quote(str(capture.folder.resolve())),
        "loaders": [loader.name for loader in capture.loaders],
        "processes": [{field: getattr(process, field) for field in _PROCESS_FIELDS} for process in capture.processes],
        "lanes": capture.lanes.select(_LANE_COLUMNS).to_dicts(),
        "statistics": statistics(capture),
        "series": series(capture),
        "stacks": pack_stacks(capture),
    }
    while True:
        bars = pack_bars(capture, thinned(capture, budget, finding_starts(summary)))
        page = document(f"{name} · looptrace", "report.js", {**data, "bars": bars}, _STYLES)
        if len(page) <= LARGEST_PAGE or budget <= _SMALLEST_BUDGET:
            return page
        budget = int(0.75 * min(budget, bars["count"]) * LARGEST_PAGE / len(page))  # long keys weigh more than most
