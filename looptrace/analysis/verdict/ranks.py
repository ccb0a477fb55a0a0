"""Ranks that meet hold each other up, so one rank's slow loader is every rank's."""

from looptrace import words
from looptrace.analysis.accounting import wait_share
from looptrace.analysis.finding import Finding, typical_stretch
from looptrace.analysis.levers import HARDLY_WAITS
from looptrace.analysis.simulate import Replay
from looptrace.model.trace import LoaderTrace


def waiting_for_peer(loader: LoaderTrace, replay: Replay | None) -> Finding | None:
    if loader.facts.get("loads_for_all") and loader.rank and loader.delivered.is_empty():
        message = f"This rank loads nothing. {loader.phrases['loads for all']}"
        return Finding("waiting-for-peer", message, "See rank 0's loader.", {"slow_rank": 0, "seconds": None})
    if not (replay and loader in replay.loaders and (slowest := max(loader.peers, key=wait_share, default=None))):
        return None
    # Ranks that take turns at being late each wait for data about as much, and then none is the slow one.
    if wait_share(slowest) <= max(HARDLY_WAITS, 2 * wait_share(loader)):
        return None
    if (held := replay.held_by_peers(loader)) < max(HARDLY_WAITS, wait_share(loader)) * loader.recurring.seconds:
        return None
    return Finding(
        "waiting-for-peer",
        f"This rank spent {words.percent(held / loader.recurring.seconds)} of its time in a step, waiting for others "
        f"to get there. Rank {slowest.rank} waited for data {words.percent(wait_share(slowest))} of the time.",
        f"Fix rank {slowest.rank}'s loader first.",
        {"slow_rank": slowest.rank, "seconds": held},
        held,
        typical_stretch(loader),
        reason=f"this rank waits for rank {slowest.rank}, whose loader is the limit",
    )


def slow_rank(loader: LoaderTrace, replay: Replay | None) -> Finding | None:
    if wait_share(loader) < HARDLY_WAITS:
        return None
    waits = f"Rank {loader.rank} waits for data {words.percent(wait_share(loader))} of the time"
    if loader.facts.get("loads_for_all"):
        message = f"{loader.phrases['loads for all']} {waits}, and so every rank does."
        held_up = list(range(1, loader.facts.get("world_size") or 1))
        return Finding("slow-rank", message, loader.phrases["dispatch"], {"rank": loader.rank, "held_up": held_up})
    if any(wait_share(peer) > wait_share(loader) for peer in loader.peers):
        return None
    held = {peer.rank: found.cost_seconds or 0 for peer in loader.peers if (found := waiting_for_peer(peer, replay))}
    if not held:
        return None
    return Finding(
        "slow-rank",
        f"{waits}, and holds up {words.ranks(list(held))}.",
        "Fix this loader first. Look for what is different here: its shard, its disk or its share of the cores.",
        {"rank": loader.rank, "held_up": sorted(held)},
        max(held.values()),
        typical_stretch(loader),
    )
