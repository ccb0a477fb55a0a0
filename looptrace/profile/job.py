"""The profiles of ranks and of launches, and their merging into that of a whole job."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from looptrace.profile.evidence import Totals
from looptrace.profile.launch import Cluster, Launch, earlier_jobs
from looptrace.profile.lines import Lines
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Steps

START_UP, AFTER, CHECKING = "start-up", "after the last batch", "checking the data"


class Budget(NamedTuple):
    """The times are None if that point was not reached."""

    size: int = 0
    thinned_at: int | None = None
    spent_at: int | None = None


class RankProfile(Struct, kw_only=True):
    rank: int
    identity: tuple[str, int, str] | None = None
    """Its first loader's host, pid and key. The excerpts that several ranks take of one outer run hold the same."""
    loaders: list[LoaderProfile] = []
    loops: list[Steps] = []
    main_loaders: list[str] = []
    """The names of the loaders of the process that stands for the rank."""
    parts: dict[str, float] = {}
    """That process's time, in parts that add up to the launch's."""
    outside_loaders: Lines = field(default_factory=Lines)
    """Its main threads before, between and after epochs, or all of a script that has no loader."""
    what_to_watch: str | None = None
    """If it has no loader, a sentence on the function that may stand for one."""
    runs_under_a_framework: bool = False
    """Ray or submitit started it, so the other ranks cannot be traced by a launcher."""
    detailed_batches: int = 0
    records: int = 0
    examined: float = 1.0
    """The share of its batches that was read in detail."""


class LaunchProfile(Struct, kw_only=True):
    launch: Launch
    ranks: list[RankProfile] = []
    problems: list[str] = []
    """Damaged files and the like, in words."""
    is_damaged: bool = False
    duration: int = 0
    """It goes on past the end of the records if the budget was spent."""
    budget: Budget = Budget()
    late_loaders: list[Totals] = []
    """Those that began after the budget was spent."""
    loader_count: int = 0
    """With those that were only built."""
    notes: list[dict[str, Any]] = []
    """Those of the capture's notes that say what could not be recorded, and which ranks there were."""
    gauges: list[str] = []
    sees_queueing: bool = True
    cpu_use: list[tuple[int, int]] = []
    """Some times, and the CPU time that all its processes had used by each."""


class RankCount(NamedTuple):
    traced: int
    expected: int


@dataclass(frozen=True)
class JobProfile:
    parts: list[LaunchProfile]
    cluster: Cluster
    ranks: list[RankProfile]
    problems: list[str]

    @property
    def job(self) -> Launch:
        return self.cluster.job

    @property
    def has_ended(self) -> bool:
        return self.job.ended is not None or self.job.is_excerpt

    @property
    def failure(self) -> str | None:
        """See `Launch.failure`."""
        return next(filter(None, (part.launch.failure for part in self.parts)), None)

    @cached_property
    def loaders(self) -> list[LoaderProfile]:
        """The longest wait first."""
        return sorted((loader for rank in self.ranks for loader in rank.loaders), key=lambda loader: -loader.waited)

    def began(self, part: LaunchProfile) -> int:
        return part.launch.time + self.cluster.shift(part.launch)

    @cached_property
    def seconds(self) -> float:
        return max(self.began(part) + part.duration for part in self.parts) / 1e9

    @cached_property
    def budget(self) -> Budget:
        """Of several launchers' budgets, the earliest times count."""

        def earliest(name: str) -> int | None:
            times = ((getattr(part.budget, name), self.began(part)) for part in self.parts)
            return min((time + began for time, began in times if time is not None), default=None)

        size = min((part.budget.size for part in self.parts if part.budget.size), default=0)
        return Budget(size, earliest("thinned_at"), earliest("spent_at"))

    def noted(self, *topics: str) -> list[dict[str, Any]]:
        return [note for part in self.parts for note in part.notes if note["topic"] in topics]

    @cached_property
    def rank_count(self) -> RankCount:
        notes = self.noted("rank")
        traced = len({note["rank"] for note in notes})
        return RankCount(traced, max([traced, *(note["world_size"] for note in notes)]))

    @cached_property
    def first_rank(self) -> RankProfile | None:
        """The rank that stands for the job."""
        return min((rank for rank in self.ranks if rank.main_loaders), key=lambda rank: rank.rank, default=None)

    @property
    def main_loaders(self) -> list[LoaderProfile]:
        rank = self.first_rank
        return [loader for loader in rank.loaders if loader.name in rank.main_loaders] if rank else []

    @property
    def time_parts(self) -> dict[str, float]:
        """The job's time as its first rank spent it. Other launches may begin before that rank's, and end after."""
        if not (rank := self.first_rank):
            return {"no loader": self.seconds}
        before = self.main_loaders[0].shift / 1e9
        parts = dict(rank.parts)
        parts[START_UP] += before
        parts[AFTER] += self.seconds - before - sum(rank.parts.values())
        return {name: seconds for name, seconds in parts.items() if seconds > 1e-9}


def merge(parts: list[LaunchProfile], problems: list[str]) -> JobProfile:
    """Gives each loader its place in the job. `problems` are those of any parts that could not be read."""
    earlier = [launch.name for launch in earlier_jobs([part.launch for part in parts])]
    parts = [part for part in parts if part.launch.name not in earlier]
    problems = [*problems, *(problem for part in parts for problem in part.problems), *map(left_out, earlier)]
    fullest: dict[object, RankProfile] = {}
    for rank in sorted((rank for part in parts for rank in part.ranks), key=lambda rank: -rank.records):
        fullest.setdefault(_identity(rank), rank)
    for part in parts:
        part.ranks = [rank for rank in part.ranks if fullest[_identity(rank)] is rank]
    ranks = [rank for part in parts for rank in part.ranks]
    job = JobProfile(parts, Cluster([part.launch for part in parts]), ranks, list(dict.fromkeys(problems)))
    _place_loaders(job)
    _share_hosts(job)
    return job


def _identity(rank: RankProfile) -> object:
    return (rank.identity, rank.rank) if rank.identity else id(rank)


def left_out(part: str) -> str:
    return f"{part} had ended before the latest part began, so it is another job's and is left out."


def _place_loaders(job: JobProfile) -> None:
    first_id, has_ranks = 0, len({loader.rank for loader in job.loaders}) > 1
    names: Counter[tuple[int, str]] = Counter()
    for part in job.parts:
        alone = Cluster([part.launch])
        for rank in part.ranks:
            _number_namesakes(rank, names)
            by_name = {loader.name: loader for loader in rank.loaders}
            for loader in rank.loaders:
                loader.id, loader.launch, loader.job_seconds = first_id + loader.place, part.launch, job.seconds
                loader.shift = job.cluster.shift(part.launch, loader.host) - alone.shift(part.launch, loader.host)
                loader.host = job.cluster.host(part.launch, loader.host)
                loader.partners = [by_name[name] for name in loader.partner_names if name in by_name]
                if loader.device and has_ranks:
                    loader.device.utilisation = None
        first_id += part.loader_count if part.ranks else 0
    alike: dict[str, list[LoaderProfile]] = defaultdict(list)
    for loader in sorted(job.loaders, key=lambda loader: -loader.wait_share()):
        loader.ranks = alike[loader.name]
        loader.ranks.append(loader)


def _number_namesakes(rank: RankProfile, names: Counter[tuple[int, str]]) -> None:
    """Launchers that give their processes no ranks leave several with one rank, and loaders of one name."""
    names.update((rank.rank, loader.name) for loader in rank.loaders)
    counts = {loader.name: names[rank.rank, loader.name] for loader in rank.loaders}
    renamed = {name: f"{name} #{count}" for name, count in counts.items() if count > 1}
    lists = [rank.main_loaders, *(loop.loaders for loop in rank.loops)]
    for loader in rank.loaders:
        loader.name = renamed.get(loader.name, loader.name)
        lists += [loader.partner_names, loader.beside_names]
    for listed in lists:
        listed[:] = [renamed.get(name, name) for name in listed]


def _share_hosts(job: JobProfile) -> None:
    """Each launch was reduced alone, and so took the ranks of the other launches on its host for other programs."""
    on_host: dict[str, list[LaunchProfile]] = defaultdict(list)
    for part in job.parts:
        on_host[job.cluster.host(part.launch, part.launch.host)].append(part)
    for parts in (parts for parts in on_host.values() if len(parts) > 1):
        curves = [np.array(part.cpu_use or [(0, 0)], float) + np.array([job.began(part), 0]) for part in parts]
        cores = [set(part.launch.machine.get("allowed_cores") or [0]) for part in parts]
        ranks = [{loader.rank for rank in part.ranks for loader in rank.loaders} for part in parts]
        for own, part in enumerate(parts):
            sharing = [other for other in range(len(parts)) if cores[other] & cores[own]]
            for loader in (loader for rank in part.ranks for loader in rank.loaders):
                start, end = (time + loader.shift for time in loader.working_time)
                used = sum(np.ptp(np.interp([start, end], *curves[other].T)) for other in sharing if other != own)
                loader.cores.programs = max(0.0, loader.cores.programs - float(used) / max(1, end - start))
                loader.cores.ranks = len(set().union(*(ranks[other] for other in sharing)))
                loader.cores.ranks_on_host = len(set().union(*ranks))
