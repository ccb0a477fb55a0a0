"""Ranks that meet hold each other up, so one rank's slow loader is every rank's."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.waits import HARDLY_WAITS


class WaitingForPeer(Cause):
    order = 1

    def is_certain(self) -> bool:
        return self._loads_nothing or self.seconds_held > 0

    @property
    def _loads_nothing(self) -> bool:
        return self.loader.loads_for_all and self.loader.rank > 0 and not self.loader.batches

    @property
    def _slowest(self) -> LoaderProfile:
        return self.loader.ranks[0]

    @property
    def seconds_held(self) -> float:
        """Zero unless it was mostly for one rank, whose loader is slow."""
        own = self.loader.wait_share()
        # Ranks that take turns at being late each wait for data about as much, and then none is the slow one.
        if not self.case.simulator or self._slowest.wait_share() <= max(HARDLY_WAITS, 2 * own):
            return 0.0
        held = self.case.simulator.held_by_peers(self.loader)
        return held if held >= max(HARDLY_WAITS, own) * self.loader.recurring_seconds else 0.0

    def describe(self) -> Finding:
        loader, slowest, held = self.loader, self._slowest, self.seconds_held
        if self._loads_nothing:
            message = f"This rank loads nothing. {loader.phrases['loads for all']}"
            evidence = {"slow_rank": 0, "seconds": None}
            return Finding("waiting-for-peer", message, "See rank 0's loader.", evidence, advice_is="no change")
        return Finding(
            "waiting-for-peer",
            f"This rank spent {words.percent(held / loader.recurring_seconds)} of its time in a step, waiting for "
            f"others to get there. Rank {slowest.rank} waited for data {words.percent(slowest.wait_share())} of "
            "the time.",
            f"Fix rank {slowest.rank}'s loader first.",
            {"slow_rank": slowest.rank, "seconds": held},
            held,
            loader.typical_stretch,
            reason=f"this rank waits for rank {slowest.rank}, whose loader is the limit",
            advice_is="no change",
        )
