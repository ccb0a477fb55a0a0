"""Batches are loaded that the loop never trains on."""

import numpy as np

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.waits import FEWEST_BATCHES

ORDER = 2

_MUCH = 0.25
_MOST_PEERS_COMPARED = 16


def find(case: Case) -> Finding | None:
    return _discarded_by_rank(case.loader) or _left_behind(case.loader) or _taken_without_a_step(case.loader)


def _wasted(share: float, message: str, advice: str) -> Finding:
    return Finding("wasted-loading", message, advice, {"wasted_share": share})


def _discarded_by_rank(loader: LoaderProfile) -> Finding | None:
    if (ranks := loader.keeps_one_in) == 1:
        return None
    share, why = 1 - 1 / ranks, loader.phrases["discards"].format(ranks=ranks)
    return _wasted(share, f"{why} {words.percent(share)} of the loading is wasted.", loader.phrases["split by rank"])


def _left_behind(loader: LoaderProfile) -> Finding | None:
    if loader.abandoned_epochs < 2 or loader.dropped_share < _MUCH:
        return None
    return _wasted(
        loader.dropped_share,
        f"The loop left {loader.abandoned_epochs} iterators early, and the batches that workers had loaded ahead "
        f"went with them: {words.percent(loader.dropped_share)} of all that was loaded.",
        "Make one iterator and keep calling next() on it. next(iter(loader)) starts the loader afresh every time.",
    )


def _taken_without_a_step(loader: LoaderProfile) -> Finding | None:
    """Accumulating gradients also takes batches with no step between, but again and again, and alike in every rank."""
    empty = loader.empty_steps
    if empty.steps < 4 * FEWEST_BATCHES or empty.share < _MUCH:
        return None
    message = f"{words.percent(empty.share)} of the batches were loaded and taken with no step, where the others have "
    is_in_few_runs = empty.long_runs <= loader.epoch_count and (1 - empty.share) * empty.steps >= 4 * empty.runs
    if empty.share_in_long_runs >= _MUCH and is_in_few_runs:
        advice = "To resume, skip indices in the sampler, or restore the loader's state, so that nothing is loaded."
        return _wasted(empty.share, f"{message}one.", advice)
    peers = [peer.empty_steps.pattern for peer in loader.ranks[:_MOST_PEERS_COMPARED] if peer is not loader]
    if peers and all(len(x) == len(empty.pattern) and np.logical_or(x, empty.pattern).mean() > 0.95 for x in peers):
        advice = "Shard the data by rank before it is loaded."
        return _wasted(empty.share, f"{message}one. Each rank trains on other ones.", advice)
    return None
