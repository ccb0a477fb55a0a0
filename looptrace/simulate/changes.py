"""What a simulation can do differently from the recorded run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from looptrace.plugins import Settings
from looptrace.profile.graph import Cut, Work

Relief = Literal["cores", "capacity", "shards", "variance", "read-ahead", "transfer", "gil"]
"""A constraint that is lifted: loading gets cores of its own; a shared resource serves everyone at once; any worker
can load any data; every batch costs the mean; a stream holds nothing back; a hand-off is one round trip; threads
run Python side by side."""


@dataclass(frozen=True)
class Change:
    settings: tuple[tuple[str, Any], ...] = ()
    """The loader's own, `cores` or `step_ms`."""
    cuts: tuple[Cut, ...] = ()
    reliefs: tuple[Relief, ...] = ()
    typical: tuple[tuple[str, Work], ...] = ()
    """For a role, what each batch costs, in place of what was recorded."""

    @classmethod
    def of(cls, settings: Settings) -> "Change":
        return cls(tuple(sorted(settings.items())))

    def __or__(self, other: "Change") -> "Change":
        settings = Change.of(dict(self.settings + other.settings)).settings
        return Change(settings, self.cuts + other.cuts, self.reliefs + other.reliefs, self.typical + other.typical)


Plan = Mapping[str, Change]
"""By the loader's name, so that a change is made in every rank."""


class Outlook(NamedTuple):
    """One way to fill in what a run cannot show."""

    overlap: float
    """A batch alternates between CPU and waiting, sample by sample. This is how much of its waiting a delay for cores
    can hide behind: 1 if workers interleave perfectly, 0 if they move in step."""
    new_cores: float
    """What a core that the run left idle is worth: it may be a hyperthread, or share a cache."""
    guessed_costs: float
    cache_saving: float
    capacity: float
    """A shared resource shows its pace clearly, but only roughly how many it serves at once."""
    efficiency: float = 1.0
    """A real scheduler lets threads queue for one core while another idles."""


LIKELY = Outlook(overlap=0.75, new_cores=0.95, guessed_costs=1.0, cache_saving=1.0, capacity=1.0)
WORST = Outlook(overlap=0.3, new_cores=0.7, guessed_costs=3.0, cache_saving=0.75, capacity=1.25)
BEST = Outlook(overlap=1.0, new_cores=1.0, guessed_costs=0.3, cache_saving=1.15, capacity=0.55)
NO_CHANGE = Change()
