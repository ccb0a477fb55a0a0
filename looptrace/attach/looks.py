"""What watching a job leaves: each thread's looks, and each loader's position at those looks."""

from dataclasses import dataclass, field
from typing import NamedTuple

from looptrace.attach.library import Description, Position, Role, Sighting, Stage, View
from looptrace.observe.stacks.threads import Sample

ThreadId = tuple[str | None, int]
"""A PID namespace, and the id that a thread has in it."""


class Look(NamedTuple):
    """One thread at one moment. Amounts are nanoseconds since the thread began."""

    time: int
    sighting: Sighting
    loader: "Loader | None"
    """The one that the thread is calling."""
    is_ready: bool
    """It is running, or waiting only for a core."""
    cpu: int
    queued: int
    others: int = 0
    """The CPU time of its process's other threads."""
    sending: int = 0
    """The part of that which went into passing batches on."""
    stack: int = 0
    blocked_on: str | None = None
    waits_for_a_peer: bool = False
    """It is blocked on a lock that processes share."""

    def stage_for(self, loader: "Loader") -> Stage:
        """A call to another loader is part of this one's step."""
        return self.sighting.stage if self.loader is loader else Stage.STEP


class Stack(NamedTuple):
    time: int
    weight: int
    pid: int
    tid: int
    sample: Sample
    look: Look | None


@dataclass(eq=False)
class Track:
    """A thread that is looked at regularly, whatever it is doing."""

    pid: int
    tid: int
    is_new: bool
    """Its process was started while we watched."""
    role: Role | None = None
    looks: list[Look] = field(default_factory=list)
    sender: int | None = None
    """For a worker, the id of the thread that passes its batches on."""
    start_method: str = "fork"
    cores: list[int] | None = None


@dataclass(eq=False)
class Epoch:
    seen: list[tuple[Look, Position]] = field(default_factory=list)
    workers: list[ThreadId] = field(default_factory=list)
    """In the order of their worker ids."""
    helpers: list[ThreadId] = field(default_factory=list)
    is_crewed: bool = False
    """Those two lists are complete."""


@dataclass(eq=False)
class Loader:
    view: View
    description: Description
    caller: Track
    handle: int
    """Zero between its iterators."""
    site: tuple[str, int]
    """The user's line that takes its batches or, until that has been seen, another in the same loop."""
    has_been_called: bool = False
    takes_first: bool = False
    epochs: list[Epoch] = field(default_factory=list)
    stride: int = 0
    """How many batches went by between its last two looks."""

    @property
    def title(self) -> str:
        return str(self.description.facts["title"])

    @property
    def latest(self) -> tuple[Look, Position] | None:
        return self.epochs[-1].seen[-1] if self.epochs else None

    def could_reach(self, position: Position) -> bool:
        """Whether that is no further on from its last look than it has lately gone."""
        return self.latest is not None and 0 <= position.delivered - self.latest[1].delivered <= 2 * self.stride + 2

    def note(self, look: Look, position: Position) -> int:
        """Returns how many batches it has delivered since the last look, as far as they show."""
        before = self.latest[1] if self.latest else None
        # A count can be read just as it changes, and then seems to fall back by one.
        has_begun_again = before is not None and (
            position.delivered < before.delivered - 1 or (position.epoch != before.epoch and before.delivered > 0)
        )
        if before is None or has_begun_again:
            self.epochs.append(Epoch())
        self.epochs[-1].seen.append((look, position))
        self.stride = 0 if before is None else position.delivered - (0 if has_begun_again else before.delivered)
        return self.stride
