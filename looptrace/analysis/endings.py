"""How a run ended, and whether its figures can be taken for those of a whole job."""

import polars as pl

from looptrace import words
from looptrace.analysis import gaps
from looptrace.model import Capture
from looptrace.model.intervals import Intervals
from looptrace.model.launchers import count_ranks
from looptrace.model.trace import LENGTH, LoaderTrace, memoised

_HANG_S, _HANG_WITHOUT_PRECEDENT_S = 2.0, 5.0
_EXIT_BY_SIGNAL = 128


def shortest_hang(finished: pl.DataFrame) -> float:
    """How many nanoseconds work that never finished must have lasted to count as hung, given work that did finish."""
    if finished.is_empty():
        return _HANG_WITHOUT_PRECEDENT_S * 1e9
    usual, slow = finished.select(usual=LENGTH.median(), slow=LENGTH.slice(1).top_k(2).min().fill_null(0)).row(0)
    return float(max(_HANG_S * 1e9, 20 * usual, 2 * slow))


@memoised
def unfinished_wait(loader: LoaderTrace) -> Intervals:
    """The loop's last calls, if they brought no batch because they failed or the job was ended."""
    is_last = pl.col("end") > loader.delivered["wait_end"].to_numpy().max(initial=0)
    return (
        Intervals.of(loader.of_kind("wait", "prepare", "prefetch").filter(is_unfinished(loader), is_last)) - loader.held
    )


def is_unfinished(loader: LoaderTrace) -> pl.Expr:
    """Work that is still open does not count if a thread was only prefetching, and the job ended without its batch."""
    job = loader.capture.job
    is_cut_short = job.get("stopped") or job.get("died_in_block") or job.get("raised") == "KeyboardInterrupt"
    has_exited = "status" in job and 0 <= (job["status"] or 0) < _EXIT_BY_SIGNAL
    was_unwanted = loader.of_kind("prefetch").height and has_exited and not is_cut_short
    return pl.col("outcome").is_in(["raised"] if was_unwanted else ["open", "raised"])


@memoised
def hang(loader: LoaderTrace) -> Intervals:
    """That wait, if it was far longer than those for batches that came."""
    finished = loader.of_kind("prefetch" if loader.of_kind("prefetch").height else "wait").filter(outcome="done")
    is_a_hang = unfinished_wait(loader).seconds * 1e9 > shortest_hang(finished)
    return unfinished_wait(loader) if is_a_hang else Intervals.between([])


def seconds_hung(loader: LoaderTrace) -> float:
    """Beyond the loader's own time, which ends with its last batch."""
    return (hang(loader) - loader.passes).seconds


def how_it_failed(capture: Capture) -> str | None:
    """A clause such as "the job was killed by SIGKILL", or None if it ended well or was stopped as asked."""
    for launch in capture.launches:
        if patience := launch.get("gave_up_after"):
            return f"the job was stopped after its loading had made no progress for {words.duration(patience)}"
        if (status := launch.get("status")) and not launch.get("stopped"):
            return (
                f"the job was killed by {words.signal_name(status)}"
                if status < 0
                else f"the job ended with exit status {status}"
            )
        if launch.get("raised"):
            return f"the traced block raised {launch['raised']}"
        if launch.get("died_in_block"):
            return "the process ended inside the traced block"
    return None


def flaws(capture: Capture, loaders: list[LoaderTrace]) -> list[str]:
    """Why this run's rates cannot be set against another's. Empty for a sound run."""
    ranks, launches = count_ranks(capture), capture.launches
    signs = {
        how_it_failed(capture): True,
        "its end was not recorded": not ("status" in capture.job or capture.job.get("is_excerpt")),
        "some of its records are damaged or missing": any(launch["is_damaged"] for launch in launches),
        "recording stopped early": capture.job.get("write_failure"),
        f"only {ranks.traced} of its {ranks.expected} ranks were traced": ranks.traced < ranks.expected,
        "a probe failed, so some batches may be missing": any(map(gaps.has_lost_a_probe, loaders)),
        "the job was suspended for much of its time": any(map(gaps.was_much_paused, loaders)),
        "its loop waited for a batch that never came": any(hang(loader).seconds for loader in loaders),
    }
    return [flaw for flaw, is_there in signs.items() if flaw and is_there]
