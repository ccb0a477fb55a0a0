"""Batches are loaded that the loop never trains on."""

from dataclasses import replace

import numpy as np

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.packages import short_place
from looptrace.profile.evidence import Phase
from looptrace.profile.graph import Cut
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.waits import FEWEST_BATCHES
from looptrace.simulate.changes import Change

ORDER = 2

_MUCH, _NOTICEABLE, _LEAST_S = 0.25, 0.05, 1.0
_ALL_BUT = 0.9
_MOST_PEERS_COMPARED = 16


def find(case: Case) -> Finding | None:
    return _discarded_by_rank(case) or _left_behind(case.loader) or _skipped(case.loader) or _left_to_peers(case)


def has_no_steps(loader: LoaderProfile, phase: Phase) -> bool:
    """Whether the loop waits all through a phase only because it skips those batches, which this finding tells."""
    return phase.wait_fraction > _ALL_BUT and _skipped(loader) is not None


def _wasted(share: float, seconds: float, message: str, advice: str) -> Finding:
    return Finding("wasted-loading", message, advice, {"wasted_share": share}, seconds, is_waste=True)


def _saved_without(case: Case, share: float) -> float:
    """The seconds that would be saved if this share of the loading were not done."""
    loader = case.loader
    if not case.trusted:
        return share * loader.lost_seconds
    gain = case.trusted.gain(loader, {loader.name: Change(cuts=(Cut("loading", share, share),))})
    return max(0.0, loader.seconds * (1 - 1 / gain))


def _discarded_by_rank(case: Case) -> Finding | None:
    if (ranks := case.loader.keeps_one_in) == 1:
        return None
    share, phrases = 1 - 1 / ranks, case.loader.phrases
    message = f"{phrases['discards'].format(ranks=ranks)} {words.percent(share)} of the loading is wasted."
    return _wasted(share, _saved_without(case, share), message, phrases["split by rank"])


def _left_behind(loader: LoaderProfile) -> Finding | None:
    if loader.abandoned_epochs < 2 or loader.dropped_share < _MUCH or not loader.batches:
        return None
    # With one iterator, the loop would wait only as far as the workers fall behind its steps.
    loading, step = loader.loading, (loader.seconds - loader.waited) / loader.batches
    pace = max(
        (loading.seconds - loading.queued) / max(1, loader.model.worker_count), loading.cpu / loader.cores.allowed
    ) / max(1.0, loading.spans)
    return _wasted(
        loader.dropped_share,
        max(0.0, loader.lost_seconds - loader.batches * max(0.0, pace - step)),
        f"The loop left {loader.abandoned_epochs} iterators early, and the batches that workers had loaded ahead "
        f"went with them: {words.percent(loader.dropped_share)} of all that was loaded.",
        "Make one iterator and keep calling next() on it. next(iter(loader)) starts the loader afresh every time.",
    )


def _skipped(loader: LoaderProfile) -> Finding | None:
    """Accumulating gradients also takes batches with no step between, but again and again."""
    empty = loader.empty_steps
    is_much = empty.share_in_long_runs >= _MUCH and empty.steps >= 4 * FEWEST_BATCHES
    is_costly = empty.seconds >= max(_LEAST_S, _NOTICEABLE * loader.job_seconds)
    is_in_few_runs = empty.long_runs <= loader.epoch_count and (1 - empty.share) * empty.steps >= 4 * empty.runs
    if not ((is_much or is_costly) and (empty.drained_epochs or is_in_few_runs)):
        return None
    who = f"The line at {short_place(*empty.place)}" if empty.place else "The loop"
    share, took = words.percent(empty.share_in_long_runs), f"That took {words.duration(empty.seconds)}."
    message = f"{who} takes {share} of the batches in long runs, with no step after them. {took}"
    advice = "If they are not needed, leave them out in the sampler or the dataset, so that they are never loaded."
    if empty.is_catching_up:
        message = f"{who} loads the first {share} of the batches with no step, and training starts after them. {took}"
        advice = "To resume, skip indices in the sampler, or restore the loader's state, so that nothing is loaded."
    elif empty.drained_epochs:
        times = {1: "once", 2: "twice"}.get(empty.drained_epochs, f"{empty.drained_epochs:,} times")
        why = "only to count it" if empty.is_counting else "with no step after any batch"
        message = f"{who} runs through the loader {times}, {why}. {took}"
        advice = (
            "Count the stream once, and save the number."
            if loader.is_stream
            else "Use len(loader), which loads nothing."
        )
        if not empty.is_counting:
            advice = f"Remove that pass, or save what it works out. If it only counts: {advice}"
    finding = _wasted(empty.share, empty.seconds, message, advice)
    return replace(finding, window=empty.window, place=empty.place)


def _left_to_peers(case: Case) -> Finding | None:
    """Ranks that accumulate gradients all skip the same steps. These skip different ones."""
    loader, empty = case.loader, case.loader.empty_steps
    peers = [peer.empty_steps.pattern for peer in loader.ranks[:_MOST_PEERS_COMPARED] if peer is not loader]
    if empty.steps < 4 * FEWEST_BATCHES or empty.share < _MUCH or not peers:
        return None
    if not all(len(x) == len(empty.pattern) and np.logical_or(x, empty.pattern).mean() > 0.95 for x in peers):
        return None
    message = (
        f"{words.percent(empty.share)} of the batches were loaded and taken with no step, where the others have one. "
        "Each rank trains on other ones."
    )
    finding = _wasted(
        empty.share, _saved_without(case, empty.share), message, "Shard the data by rank before it is loaded."
    )
    return replace(finding, place=empty.place)
