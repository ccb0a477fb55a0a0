"""What a file in `causes/` declares."""

from typing import ClassVar

from looptrace.findings.finding import Case, Finding
from looptrace.simulate.changes import Change
from looptrace.simulate.search import WORTHWHILE

CLEAR_GAIN = 1.15
"""The `least_gain` for a lever that no real change attains in full, and that noise alone can move."""

FRICTION = 0.25
"""Beside a short step, the fixed costs of taking a batch can add up to this share, though none is worth chasing."""

_A_LARGE_PART = 0.15


class Cause:
    """One possible answer to why a loader's loop waits. Its lever is the simulated change that would lift it."""

    order: ClassVar[int]
    """Of causes whose levers gain about as much, the lowest number wins. So the more specific come first."""
    role: ClassVar[str | None] = None
    """The part of the wait that it accounts for, as `profile.waits.ROLES` names them."""
    least_gain: ClassVar[float] = WORTHWHILE
    tie: ClassVar[float] = 0.6
    """How much of the best lever's gain its own must have to tie with it, on a logarithmic scale."""
    needs_cores: ClassVar[bool] = False
    """Its remedy works only if there are cores to spare."""
    is_told_beside_others: ClassVar[bool] = False
    """When its role is a large part of the wait, it is reported even if another cause is chosen."""
    advice_for_a_phase: ClassVar[str] = "Look at what the job does differently there."

    def __init__(self, case: Case) -> None:
        self.case, self.loader, self.model = case, case.loader, case.loader.model

    def lever(self) -> Change | None:
        """None if it cannot apply to this loader."""
        return None

    def is_evident(self) -> bool:
        """Whether the measurements alone point to it, given that its `role` is the largest part of the wait.

        This decides where the simulation cannot be trusted, or finds no lever that gains.
        """
        return True

    def is_certain(self) -> bool:
        """Whether it holds whatever the levers would gain."""
        return False

    def overrules(self, best: "Cause | None") -> bool:
        """Whether it is the real reason behind the cause whose lever gains most, if there is one."""
        return False

    def counts_the_warm_up(self) -> bool:
        return False

    def may_lie_behind_workers(self) -> bool:
        """Whether its lever is worth pricing together with more workers, when neither gains alone."""
        return True

    def seconds_beside_others(self) -> float:
        """What it costs, if it is worth reporting though another cause is chosen. Otherwise zero."""
        if self.role and self.is_told_beside_others and self.loader.wait_share(self.role) >= _A_LARGE_PART:
            return self.loader.role_waits[self.role]
        return 0.0

    def describe(self) -> Finding:
        raise NotImplementedError
