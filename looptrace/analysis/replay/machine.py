"""The simulated machine: work, and the cores and shared resource that it runs on."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from looptrace.analysis.replay.engine import Activity, Engine, Pool


class Work(NamedTuple):
    """Seconds, as they would be with nothing else running."""

    cpu: float = 0.0
    blocked: float = 0.0
    shared: float = 0.0
    """Blocked on the shared resource."""
    helpers: float = 0.0
    """CPU time in other threads, meanwhile."""

    def times(self, factor: float) -> "Work":
        return Work(self.cpu * factor, self.blocked * factor, self.shared * factor, self.helpers * factor)


@dataclass(frozen=True)
class Hardware:
    cores: float
    worker_cores: float
    resource_capacity: float
    overlap: float
    """A batch alternates between CPU and waiting, sample by sample. This is how much of its waiting
    a delay for cores can hide behind: 1 if workers interleave perfectly, 0 if they move in step."""


class Machine(Engine):
    def __init__(self, hardware: Hardware) -> None:
        super().__init__()
        self._overlap = hardware.overlap
        self._resource = self.pool(hardware.resource_capacity)
        self.cores = self.pool(hardware.cores)
        is_confined = hardware.worker_cores < hardware.cores
        self.worker_cores = self.pool(hardware.worker_cores) if is_confined else self.cores

    def do(self, work: Work, cores: Pool) -> Activity:
        cpu, blocked, shared, helpers = work
        earliest_end = self.now + cpu + blocked + shared
        alongside = [self.start(_use(self._resource, shared))] if shared else []
        if helpers:
            threads = min(math.ceil(helpers / max(cpu + blocked, 1e-6)), math.ceil(cores.capacity))
            alongside += [self.start(_use(cores, helpers / threads)) for _ in range(threads)]
        yield cores, cpu
        if blocked or shared:
            yield max(earliest_end - self.now, (1 - self._overlap) * blocked)
        yield from alongside


def _use(pool: Pool, amount: float) -> Activity:
    yield pool, amount
