"""Which of a job's ranks the timeline shows, and the reading of their records."""

from typing import Any

from looptrace import words
from looptrace.errors import LooptraceError
from looptrace.format import layout
from looptrace.read import Capture, Recording
from looptrace.reduce.rank import MOST_RECORDS
from looptrace.reduce.run import ProfiledRun

MOST_SHOWN = 8


def ranks_that_matter(summary: dict[str, Any]) -> list[int]:
    """All its ranks, from those that a reader most needs to see to those that are only more of the same.

    First come any that failed, then the one that waited most of each group that behaves alike, and then rank 0.
    """
    loaders = summary["loaders"]
    failed = [x["rank"] for x in loaders if any(finding["kind"] == "failure" for finding in x["findings"])]
    groups = {(x["name"], x["alike_ranks"][0]): x["rank"] for x in reversed(loaders)}
    leaders, ranks = set(groups.values()), [loader["rank"] for loader in loaders]
    unlike = [rank for rank in ranks if rank in leaders]
    return list(dict.fromkeys([*failed[: MOST_SHOWN // 2], *unlike[: MOST_SHOWN - 1], *sorted(ranks)[:1], *ranks]))


def timeline_capture(run: ProfiledRun, summary: dict[str, Any]) -> Capture | None:
    """None if only the profiles of those ranks are here, and not their records."""
    if run.capture:
        return run.capture
    here = {folder.name for folder in layout.launcher_folders(run.folder) if layout.capture_files(folder)}
    parts = [part for part in run.job.parts if part.launch.name in here]
    available = dict.fromkeys(rank.rank for part in parts for rank in part.ranks)
    ranks = [rank for rank in dict.fromkeys([*ranks_that_matter(summary), *available]) if rank in available][
        :MOST_SHOWN
    ]
    if len(parts) > MOST_SHOWN:
        parts = [part for part in parts if any(rank.rank in ranks for rank in part.ranks)][:MOST_SHOWN]
    if not parts:
        return None
    recording = run.recording_of(parts)
    return recording.read(None if len(available) <= MOST_SHOWN else recording.ranks.keys() & ranks, MOST_RECORDS)


def ranks_left_out(summary: dict[str, Any], capture: Capture) -> str | None:
    """A note, if the timeline lacks some."""
    ranks = {loader["rank"] for loader in summary["loaders"]}
    if not (others := ranks - set(capture.ranks)):
        return None
    return (
        f"The timeline shows {words.ranks(capture.ranks)}, of {len(ranks):,}. The verdict is of them all, and "
        f"`looptrace export --rank {min(others)}` gives another's trace."
    )


def recording_of_ranks(run: ProfiledRun, ranks: set[int]) -> Recording:
    known = {rank.rank for rank in run.job.ranks}
    if missing := ranks - known:
        raise LooptraceError(f"this run has no rank {min(missing)}. It has {words.ranks(list(known))}.")
    return run.recording_of([part for part in run.job.parts if any(rank.rank in ranks for rank in part.ranks)])
