"""How a loader describes itself: the stages that a batch passes, and the settings that shape them."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Settings = dict[str, Any]

Role = Literal["sampler", "loading", "source", "transfer", "operators", "overhead", "setup", "startup"]
"""What a cost is for. A "source" is loading that no setting can take off the loop's thread."""


class Work(NamedTuple):
    """Seconds, as they would be with nothing else running."""

    cpu: float = 0.0
    blocked: float = 0.0
    shared: float = 0.0
    """Blocked on a resource that workers share."""
    helpers: float = 0.0
    """CPU time in other threads, meanwhile."""

    def times(self, factor: float) -> "Work":
        return Work(self.cpu * factor, self.blocked * factor, self.shared * factor, self.helpers * factor)


@dataclass(frozen=True)
class Stage:
    """Each takes its input from the one before it."""

    name: str
    role: Role
    runs_on: Literal["caller", "processes", "threads", "pool", "sender", "receiver", "prefetcher"] = "caller"
    """Besides the caller's thread and workers of its own: a "pool" that the stage before waits for; a "sender" thread
    beside each worker; the caller as "receiver" of whichever batch arrives; or a "prefetcher" thread, which becomes
    the caller of all that comes before."""
    width: int = 1
    buffer: int = 0
    """How many batches the caller keeps in flight, from this stage until it takes them."""
    parts: int = 1
    """How many tasks a batch is cut into."""
    routing: Literal["shared", "round_robin", "sharded"] = "shared"
    """Tasks wait in one queue, or are dealt out in turn, or each worker has data of its own."""
    shards: int | None = None
    """How many workers can get data, if the run showed a limit."""
    ordered: bool = True
    restarts_each_epoch: bool = False
    refills_first: bool = False
    """The caller tops the buffer up before it takes a batch, and not after."""
    added_cpu: float = 0.0
    """Seconds a batch that these settings add to what was recorded."""
    gil: float = 0.0
    """The share of its CPU time for which each of its threads keeps the others out. See `Gil.held`."""
    is_tuned: bool = False
    """Of several stages that load, it is the one that the number of workers is about."""


@dataclass(frozen=True)
class Setting:
    name: str
    role: Literal["workers", "threads", "depth", "order", "persistence"]
    allowed: tuple[Any, ...]
    """The values worth trying, cheapest first."""
    risk: str | None = None
    spelled: str | None = None
    """As the user's script has it, where that differs from its name here."""
    raised_with: str | None = None
    """Another setting that must be as high for this one to gain anything."""
    needs_code: bool = False
    """The loader has no such argument, so the user must give it one."""


WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
DEPTHS = (2, 3, 4, 8, 16)


def in_flight(stages: list[Stage]) -> int:
    return sum(stage.buffer for stage in stages)


def loading_stage(stages: list[Stage]) -> Stage | None:
    """The one that calls the user's dataset, with the most workers."""
    loading = (stage for stage in stages if stage.role in ("loading", "source"))
    return max(loading, key=lambda stage: (stage.is_tuned, stage.runs_on != "caller", stage.width), default=None)
