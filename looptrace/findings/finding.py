"""What a finding says, and what it is given to go on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from looptrace.profile.evidence import Window
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import NO_CHANGE, Change
from looptrace.simulate.search import Search
from looptrace.simulate.simulator import Simulator


class Effect(NamedTuple):
    """What following a finding's advice would do."""

    change: Change
    condition: str
    """The end of a sentence about the gain, as in "from less copying alone"."""
    is_the_least: bool = False
    """The advice saves more than this, by an amount that the run cannot show."""


@dataclass(frozen=True)
class Finding:
    id: str
    message: str
    advice: str
    evidence: dict[str, Any] = field(default_factory=dict)
    cost_seconds: float | None = None
    window: Window | None = None
    """The stretch of the run that shows it."""
    place: tuple[str, int] | None = None
    """The file and line that the user would edit, if it is not the loader's own."""
    kind: str = "cause"
    """"cause", "failure", "hazard" or "cost". It is filled in from the folder that the finding's file is in."""
    is_fatal: bool = False
    """It kept the loop from its next batch, so it takes the place of the cause, and no advice on speed is given."""
    changes_data: bool = False
    """The loop gets wrong data. `tune` and `sweep` refuse a setting that brings it on."""
    is_certain: bool = True
    """False if the run cannot rule out a sound program that looks the same, which its message then names."""
    reason: str | None = None
    """For a cause, the clause that follows "More workers will not help:". For a fatal failure, one for the job."""
    remark: str | None = None
    """A sentence to add to the loader's verdict."""
    slow_part: str | None = None
    """For a cause that lies in the user's code: the part whose speeding up is worth pricing."""
    rewrite: tuple[str, Change] | None = None
    """For a cause that no setting lifts: the remedy in words, and as a change to simulate."""
    advice_is: Literal["a fix", "a setting", "general", "no change"] = "a fix"
    """How its advice enters the ranked list of changes. "A fix" would save up to `cost_seconds`. The next two give way
    to the simulated settings and to the costly lines, where there are any. The last is only something to know."""
    effect: Effect | None = None
    """For a fix that would not simply save its `cost_seconds`: what to price it by."""
    is_waste: bool = False
    """The work that it names is thrown away, so removing it is sure to gain and costs nothing."""
    is_paid_once: bool = False
    """A longer job would not pay its `cost_seconds` again."""
    role: str | None = None
    """For a cause, the part of the wait that it accounts for. It is filled in from its class."""
    restates_a_sample: bool = False
    """Its message says what a sample takes, so it is left out wherever a sample's breakdown is shown."""
    needs_idle_workers: bool = False
    """Its remedy would put workers to use that gain nothing now, so fewer are not suggested."""


def unknown(reason: str, advice: str) -> Finding:
    return Finding("unknown", f"No cause can be named: {reason}.", advice, reason=reason, advice_is="general")


@dataclass(frozen=True, eq=False)
class Case:
    loader: LoaderProfile
    simulator: Simulator | None = None
    """None if the loader cannot be simulated."""
    phase: Change | None = None
    """Where only one phase of the run is judged: what must be changed for the simulator to stand for that phase."""

    @cached_property
    def trusted(self) -> Simulator | None:
        """The simulator, if it gives the rate that was measured. Only then are its predictions of any use."""
        is_trusted = self.simulator and (self.phase or not self.simulator.why_untrusted(self.loader))
        return self.simulator if is_trusted else None

    @property
    def search(self) -> Search | None:
        """Of the loader's settings, over the time that recurs."""
        return Search.of(self.trusted, self.loader, True, self.phase or NO_CHANGE) if self.trusted else None
