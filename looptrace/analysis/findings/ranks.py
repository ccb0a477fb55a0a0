"""Ranks step together, so one rank's slow loader holds up all the others."""

import numpy as np
import polars as pl

from looptrace.analysis import words
from looptrace.analysis.findings.causes import HARDLY_WAITS
from looptrace.analysis.findings.finding import Case, Finding

_IN_STEP = 0.8


def _holds_up(slow: Case, other: Case) -> float:
    """Seconds that `other` spent between batches while `slow` waited for data, if the two move together."""
    if slow.run.loader.rank == other.run.loader.rank:
        return 0.0
    if slow.share() < max(2 * HARDLY_WAITS, other.share() + 1.5 * HARDLY_WAITS):
        return 0.0
    address = ["epoch", "batch"]
    pairs = (
        other.run.delivered.select(*address, "wait_end", "step_end")
        .join(
            slow.run.delivered.select(*address, theirs="wait_end", next_theirs=pl.col("wait_end").shift(-3)), on=address
        )
        .drop_nulls()
    )
    # A rank that is waiting for a peer ends each step only after the peer has its batch, and soon after.
    is_tied = pairs.select(pl.col("step_end").is_between("theirs", "next_theirs")).to_series().to_numpy()
    if len(is_tied) < 8 or np.mean(is_tied) < _IN_STEP:
        return 0.0
    return ((other.run.in_epochs - other.run.waiting) & slow.run.waiting).seconds


def waiting_for_peer(case: Case, cases: list[Case]) -> Finding | None:
    # The rank that waits most is the one that the others can be waiting for.
    twins = (peer for peer in cases if peer.run.loader.name == case.run.loader.name)
    slowest = max(twins, key=lambda peer: peer.share())
    rank, held = slowest.run.loader.rank, _holds_up(slowest, case)
    if held < max(1.5 * HARDLY_WAITS * case.run.seconds, case.run.waiting.seconds) or not held:
        return None
    return Finding(
        "waiting-for-peer",
        f"This rank's steps end only when rank {rank} has its batch too. It spent "
        f"{words.percent(held / case.run.seconds)} of its time in a step while that rank waited for data.",
        f"Fix rank {rank}'s loader. Nothing here needs to change.",
        {"slow_rank": rank, "seconds": held},
        held,
        case.typical_stretch,
        reason=f"this loader keeps up, and its rank waits for rank {rank}",
    )


def slow_rank(case: Case, causes: list[tuple[Case, Finding]]) -> Finding | None:
    rank, name = case.run.loader.rank, case.run.loader.name
    victims = [
        (peer.run.loader.rank, cause.cost_seconds or 0.0)
        for peer, cause in causes
        if cause.id == "waiting-for-peer" and cause.evidence["slow_rank"] == rank and peer.run.loader.name == name
    ]
    if not victims:
        return None
    return Finding(
        "slow-rank",
        f"Rank {rank} waits for data {words.percent(case.share())} of the time, and holds up "
        f"{'ranks' if len(victims) > 1 else 'rank'} {words.listing([str(victim) for victim, _ in victims])}.",
        "Fix this loader first. Look for what is different here: its shard, its disk or its share of the cores.",
        {"rank": rank, "held_up": [victim for victim, _ in victims]},
        max(seconds for _, seconds in victims),
        case.typical_stretch,
    )
