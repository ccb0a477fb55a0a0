"""One rank's slow loader holds up the others."""

from looptrace import words
from looptrace.findings.causes.waiting_for_peer import WaitingForPeer
from looptrace.findings.finding import Case, Finding
from looptrace.profile.waits import HARDLY_WAITS

ORDER = 1


def find(case: Case) -> Finding | None:
    loader = case.loader
    if loader.wait_share() < HARDLY_WAITS:
        return None
    waits = f"Rank {loader.rank} waits for data {words.percent(loader.wait_share())} of the time"
    if loader.loads_for_all:
        message = f"{loader.phrases['loads for all']} {waits}, and so every rank does."
        evidence = {"rank": loader.rank, "held_up": list(range(1, loader.world_size))}
        return Finding("slow-rank", message, loader.phrases["dispatch"], evidence)
    peers = (peer for peer in loader.ranks[1:] if peer.costs) if loader is loader.ranks[0] else ()
    held = {x.rank: seconds for x in peers if (seconds := WaitingForPeer(Case(x, case.simulator)).seconds_held)}
    if not held:
        return None
    return Finding(
        "slow-rank",
        f"{waits}, and holds up {words.ranks(list(held))}.",
        "Fix this loader first. Look for what is different here: its shard, its disk or its share of the cores.",
        {"rank": loader.rank, "held_up": sorted(held)},
        max(held.values()),
        loader.typical_stretch,
        advice_is="no change",
    )
