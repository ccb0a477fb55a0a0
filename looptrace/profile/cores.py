"""How many cores a loader had, and what used them."""

from msgspec import Struct

_SIBLING = 0.25  # what a core's second hyperthread adds
_A_LARGE_PART = 0.3


class Cores(Struct, kw_only=True):
    """Amounts are in cores, averaged over the loader's working time."""

    machine: int = 1
    logical: int = 1
    """How many of those the job may run on."""
    physical: int | None = None
    """How many of those are not another's hyperthread."""
    given: float = 1.0
    """What the job started with, by affinity and cgroup quota."""
    has_quota: bool = False
    allowed: float = 1.0
    """What its workers were left with."""
    of_the_loop: int = 0
    """How many its main process may run on, or zero if that is not known."""
    ranks: int = 1
    """Those that share these cores."""
    ranks_on_host: int = 1
    loading: float = 0.0
    """Used by the threads that call the dataset."""
    helpers: float = 0.0
    """Used by those threads' helpers, apart from hand-off."""
    own: float = 0.0
    """Used by the main process and all its workers together."""
    others: float = 0.0
    """Used by everything else on the cores that the job was given, and by the hypervisor."""
    stolen: float = 0.0
    """The hypervisor's part of `others`."""
    programs: float = 0.0
    """The part of `others` that is neither the hypervisor's nor any of this job's processes'."""
    compute_threads: float = 1.0
    """Threads that did real work, per worker."""
    helpers_in_pools: float = 1.0
    """The share of `helpers` that was used by threads which last, and not by ones that come and go with a sample."""
    declared_threads: int = 1
    """The most compute threads that any worker's library was set to use."""
    is_loading_queued: bool = False
    """Loading needs cores, and spends much of its time waiting for one."""

    def worth(self, cores: float, busy: float) -> float:
        """What so many cores would give, in cores as fast as they were when `busy` were in use."""
        physical = (self.physical or self.logical) * max(1.0, cores / self.logical)

        def throughput(threads: float) -> float:
            return min(threads, physical) + _SIBLING * max(0.0, threads - physical)

        return throughput(cores) * (busy / throughput(busy) if busy else 1)

    @property
    def free(self) -> float:
        return max(0.0, self.worth(self.given, self.own + self.others) - self.own - self.others)

    @property
    def are_full(self) -> bool:
        """A scheduler never fills the last core of a few, or the last twentieth of many."""
        return self.free < max(0.1, min(0.15 * self.given, 1), 0.05 * self.given)

    @property
    def are_held_by_other_programs(self) -> bool:
        """Loading queues for cores that other programs keep full. More threads could only win some from them."""
        return self.is_loading_queued and self.programs >= _A_LARGE_PART * self.given and self.are_full
