"""What each of a job's launchers noted, and how their parts fit together as one job."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import Struct, structs

from looptrace import words
from looptrace.profile.clocks import Alignment, align


class Watching(Struct, kw_only=True):
    """How `attach` saw a job that was already running. Its spans are estimates, from looks at its threads."""

    interval: int
    """Between two looks at the loop, on average."""
    job_began: int
    """In Unix time."""
    remarks: list[str] = []
    standstill: list[str] | None = None
    """If the job was stuck: where each of its threads stood, in words."""
    sources: dict[str, str] | None = None
    """For a job in a container: the text of its common lines, by "file:line"."""

    @property
    def note(self) -> str:
        return (
            f"The job was watched from outside, about every {words.duration(self.interval / 1e9)}. The timeline's bars "
            "are sampled stretches: batches are counted, but where each bar begins and ends is an estimate."
        )


class Launch(Struct, kw_only=True):
    """Times are on the monotonic clock of `host`."""

    name: str
    """Its folder's."""
    host: str
    time: int
    booted: dict[str, int]
    """For each host that it has files from, the Unix time at which that host's monotonic clock read zero."""
    barriers: dict[str, tuple[int, int]] = {}
    """For each host, when one of its ranks was inside a call that all ranks were inside at one moment."""
    lifetime: tuple[int, int] = (0, 0)
    """The Unix times of its first and last records."""
    command: list[str] | None = None
    way_in: str | None = None
    machine: dict[str, Any] = {}
    watch: list[str] = []
    budget: int | None = None
    pid: int | None = None
    pauses: list[tuple[int, int]] = []
    is_excerpt: bool = False
    """It is a `trace()` block inside another trace."""
    watching: Watching | None = None
    ended: int | None = None
    """None if it is still running or was killed. The fields below then say nothing."""
    status: int | None = None
    stopped: bool = False
    raised: str | None = None
    write_failure: str | None = None
    gave_up_after: float | None = None
    died_in_block: bool = False

    @property
    def failure(self) -> str | None:
        """A clause such as "the job was killed by SIGKILL", or None if it ended well or was stopped as asked."""
        if self.gave_up_after:
            return (
                f"the job was stopped after its loading had made no progress for {words.duration(self.gave_up_after)}"
            )
        if self.watching and self.watching.standstill:
            return "the job stopped making progress"
        if self.status and not self.stopped:
            return f"the job {words.ending(self.status)}"
        if self.raised:
            return f"the traced block raised {self.raised}"
        return "the process ended inside the traced block" if self.died_in_block else None


def earlier_jobs(launches: list[Launch]) -> list[Launch]:
    """Those that had ended before the latest one began, and so cannot be parts of the same job."""
    latest_start = max(launch.lifetime[0] for launch in launches)
    return [launch for launch in launches if launch.lifetime[1] < latest_start]


@dataclass(frozen=True)
class Cluster:
    """A job's launches on one clock, which reads zero as the first of them begins."""

    launches: list[Launch]

    def host(self, launch: Launch, name: str) -> str:
        """Cloned machines may share a name. They share neither a clock nor cores, so they are numbered apart."""
        place = self._boots[name].index(launch.machine.get("boot")) if name == launch.host else 0
        return f"{name} #{place + 1}" if place else name

    def shift(self, launch: Launch, name: str | None = None) -> int:
        """What to add to the monotonic clock of one of a launch's hosts, by default its own, to get the job's time."""
        return self.clocks.offsets[self.host(launch, name or launch.host)] - self.origin

    @cached_property
    def _boots(self) -> dict[str, list[str | None]]:
        boots: dict[str, dict[str | None, None]] = {}
        for launch in self.launches:
            boots.setdefault(launch.host, {})[launch.machine.get("boot")] = None
        return {name: list(known) for name, known in boots.items()}

    @cached_property
    def clocks(self) -> Alignment:
        booted: dict[str, int] = {}
        barriers: dict[str, tuple[int, int]] = {}
        for launch in self.launches:
            for name, time in launch.booted.items():
                booted.setdefault(self.host(launch, name), time)
            for name, call in launch.barriers.items():
                host = self.host(launch, name)
                barriers[host] = min(barriers.get(host, call), call)
        errors = {self.host(launch, launch.host): launch.machine.get("clock_error") for launch in self.launches}
        return align(booted, barriers, errors)

    @cached_property
    def origin(self) -> int:
        """The first host's monotonic clock at time zero."""
        return min(launch.time + self.clocks.offsets[self.host(launch, launch.host)] for launch in self.launches)

    @property
    def unix_origin(self) -> int:
        return next(iter(self.launches[0].booted.values())) + self.origin

    @cached_property
    def job(self) -> Launch:
        """The first launcher's facts, with an ending that speaks for all of them."""
        first, launches = self.launches[0], self.launches
        has_ended = all(launch.ended is not None for launch in launches)
        return structs.replace(
            first,
            ended=first.ended if has_ended else None,
            status=next((launch.status for launch in launches if launch.status), first.status) if has_ended else None,
            stopped=any(launch.stopped for launch in launches),
            is_excerpt=any(launch.is_excerpt for launch in launches),
            write_failure=next((launch.write_failure for launch in launches if launch.write_failure), None),
        )
