"""One loader's profile, in one rank and under one set of settings."""

import math
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from looptrace import plugins, words
from looptrace.plugins import Settings
from looptrace.profile import evidence as e
from looptrace.profile.cores import Cores
from looptrace.profile.launch import Launch, Watching
from looptrace.profile.lines import Lines
from looptrace.profile.model import LoaderModel
from looptrace.profile.streams import StreamStage
from looptrace.profile.waits import ROLES
from looptrace.profile.workload import BatchCosts

MUCH_PAUSED = 0.1
_FEWEST_TO_SIMULATE = 4

Result = TypeVar("Result")


class LoaderProfile(Struct, kw_only=True, dict=True, eq=False, omit_defaults=True):
    """Every figure is for the whole run, unless it says otherwise. What was not measured keeps its default."""

    # Who it is.
    name: str
    kind: str
    key: str = ""
    """What the capture's notes call it."""
    place: int = 0
    """Its place among the loaders of its launch."""
    rank: int = 0
    world_size: int = 1
    host: str = ""
    file: str = ""
    line: int | None = None
    is_named_by_its_loop: bool = False
    """That line is in the loop that it feeds, since where it was built could not be seen."""
    model_fields: dict[str, Any]
    """See `model`."""
    is_stream: bool = False
    is_evaluation: bool = False
    sampler: str | None = None
    shuffles: bool = False
    """Its sampler is of a kind that draws a new order for each epoch."""
    start_method: str | None = None
    loads_for_all: bool = False
    """Rank 0 alone reads it, and sends each rank its batch."""
    keeps_one_in: int = 1
    """Every rank reads all of it, and keeps this part."""
    details: dict[str, Any] = {}
    """Its library's own fields in summary.json."""

    # What the loop got. These count every batch, however long the run.
    batches: int = 0
    samples: int = 0
    seconds: float = 0.0
    """Its epochs, less the passes of other loaders inside them."""
    waited: float = 0.0
    epoch_count: int = 0
    epochs: list[e.Epoch] = []
    """Of a run with thousands, the first and the last."""
    active: list[e.Window] = []
    """Roughly when its epochs ran."""
    later: e.Totals = e.Totals()
    hang: e.Hang | None = None
    steady_rate: float | None = None
    rate_spread: float = 0.0
    """Two standard errors of the steady rate, as a share of it."""
    before_the_loop: dict[str, float] = {}
    disk_bytes: float = 0.0
    held: float = 0.0
    """Seconds for which --stop-after kept its loop still."""
    paused: float = 0.0

    # What the capture lacks.
    unrecorded: e.Gap | None = None
    """Part of its work has no records, so that only the loop's own rate and wait can be trusted."""
    cores_gap: e.Gap | None = None
    """Loading may be short of cores without showing it."""
    has_lost_a_probe: bool = False
    sees_queueing: bool = True
    sees_cpu_use: bool = True
    sees_loading: bool = True
    unreached_workers: int = 0
    fault: str | None = None
    """An error in looptrace that kept everything below from being measured."""
    notes: list[str] = []
    library_notes: list[str] = []

    # Where the time went. "Recurring" time leaves out the warm-up, which a longer job would not pay again.
    recurring_seconds: float = 0.0
    recurring_batches: float = 0.0
    warm_up_seconds: float = 0.0
    counts_warm_up: bool = False
    """Its warm-up is long and every epoch would pay it, so it is part of the recurring time."""
    waits: dict[str, float] = {}
    """By what they are charged to."""
    recurring_waits: dict[str, float] = {}
    lost_waits: dict[str, float] = {}
    """The recurring waits, less any part for which the GPU still had work queued."""
    lost_seconds: float = 0.0
    """The same over all of its time."""
    lost_alone: float = 0.0
    """The part of that in which no longer-running loader of its process was waited for too."""
    phases: list[e.Phase] = []
    """Empty if the run is all alike."""
    typical_stretch: e.Window | None = None
    """A dozen batches from the middle of the run."""
    partner_names: list[str] = []
    """The loaders that feed the same steps."""
    beside_names: list[str] = []
    """All other loaders that its loop used during its epochs."""

    # What each part of its work took.
    loading: e.Time = e.Time()
    """Its finished fetches, wherever they ran."""
    worker_loading: e.Time = e.Time()
    seconds_per_sample: float | None = None
    """In its workers' fetches or, if it has no workers or its reader divides a sample among stages, in all."""
    samples_per_fetch: float = 0.0
    """Of those that have times of their own."""
    sampling: e.Time = e.Time()
    stepping: e.Time = e.Time()
    worker_starts: e.Time = e.Time()
    worker_inits: e.Time = e.Time()
    lazy_starts: e.Time = e.Time()
    """What workers' first fetches took beyond the usual."""
    reader_waits: e.Time = e.Time()
    helpers_useful_share: float = 1.0
    """Of the CPU time of its samples' helper threads. For the rest they spun, waiting for work."""
    time_slicing_cost: float = 0.0
    """The share by which its loading's CPU time grows on a core that it shares with another thread."""
    collate_share: float = 0.0
    transform_shares: dict[str, float] = {}
    """Of a sample's time, costliest first. What is in no transform is under "loading"."""
    stream_stages: list[StreamStage] = []
    """In the order in which an element passes them."""
    span_shares: dict[str, float] = {}
    """Of the time in fetches, inside each of the user's own spans."""
    operator_shares: dict[str, float] = {}
    are_operators_on_cpu: bool = True
    tensors_per_batch: float = 0.0
    tensors: e.Tensors = e.Tensors()
    lines: Lines = field(default_factory=Lines)
    costs: BatchCosts | None = None
    """None if it cannot be simulated."""

    # Its workers and its machine.
    main: e.ProcessRecord = field(default_factory=lambda: e.ProcessRecord(pid=0, label="main process"))
    workers: list[e.ProcessRecord] = []
    """Of many, those that died and the first few."""
    worker_processes: int = 0
    generations: int = 0
    """How many epochs started workers."""
    workers_busy: float = 0.0
    """The share of the working time for which the workers that were asked for were loading."""
    workers_with_data: float = 0.0
    gil_waited: float = 0.0
    """Where its workers are threads, the share of their time off the CPU that was spent waiting for the GIL."""
    kernel_waits: dict[str, int] = {}
    """How often the processes that load were seen to fall asleep in each kernel function."""
    cores: Cores = field(default_factory=Cores)
    working_time: e.Window = (0, 0)
    memory: e.Memory = field(default_factory=e.Memory)
    device: e.Device | None = None

    # Evidence of particular faults.
    shared_resource: e.SharedResource | None = None
    cache: e.Cache | None = None
    is_reshuffled: bool = False
    read_ahead: float = 0.0
    """For a stream that fills a buffer before it yields: how many batches' worth each worker holds back."""
    works_in_bursts: bool = False
    """A stream does most of its work in every so many batches, as when it decodes a row group at a time."""
    first_fetch: e.Cost = e.Cost()
    """The mean of each worker's first in an epoch."""
    slow_fetches: e.SlowFetches | None = None
    serial: e.SerialLoading = field(default_factory=e.SerialLoading)
    first_epoch_disk: e.DiskUse = e.DiskUse()
    later_epochs_disk: e.DiskUse = e.DiskUse()
    disk_onset: e.DiskOnset | None = None
    abandoned_epochs: int = 0
    """Those, other than the last, that the loop left while batches were loaded ahead."""
    dropped_share: float = 0.0
    """Of the batches that were loaded in all epochs but the last."""
    empty_steps: e.EmptySteps = e.EmptySteps()
    own_code_at_start: e.Cost = e.Cost()
    """Before the first epoch, in the methods of its dataset or sampler."""
    first_worker_start: e.Cost = e.Cost()
    first_use: e.FirstUse | None = None
    """It is left out of `loading`, `seconds_per_sample`, `lines` and each batch's costs."""
    stream_end: e.StreamEnd | None = None
    """It is left out of the same."""
    order: e.Order = e.Order()
    largest_index: int = 0
    retained: list[dict[str, Any]] = []
    """Each epoch's last `retained` note."""
    unfinished: list[e.UnfinishedFetch] = []
    raised_fetches: int = 0
    mutation: e.Mutation | None = None
    growth: e.Growth | None = None
    rank_data: e.RankData | None = None
    """None unless its rank trains on it, and ought to get other samples than the other ranks."""
    last_step: e.LastStep | None = None

    # For people to read.
    stages: list[e.StageFigures] = []
    threads: list[e.ThreadTime] = []
    how_it_works: list[tuple[str, str]] = []

    # Its place in the job, which is filled in when profiles are merged, and is not saved.
    id: int = 0
    shift: int = 0
    job_seconds: float = 0.0
    launch: Launch | None = None
    ranks: list["LoaderProfile"] = []
    """This loader in every rank, the one that waits most first."""
    partners: list["LoaderProfile"] = []

    def __repr__(self) -> str:
        return f"<profile of {self.name} in rank {self.rank}>"

    @cached_property
    def model(self) -> LoaderModel:
        library = plugins.library_of(self.kind)
        model: LoaderModel = msgspec.convert(
            self.model_fields, library.module("model").Model if library else LoaderModel
        )
        return model

    @property
    def settings(self) -> Settings:
        return self.model.settings

    @cached_property
    def phrases(self) -> dict[str, str]:
        return self.model.phrases

    @property
    def machine(self) -> dict[str, Any]:
        """As the launcher on its host described it. Empty if there was none."""
        return self.launch.machine if self.launch else {}

    @property
    def watching(self) -> Watching | None:
        """None unless it was watched from outside."""
        return self.launch.watching if self.launch else None

    @property
    def rate(self) -> float | None:
        return self.samples / self.seconds if self.seconds else None

    @property
    def roles(self) -> set[str]:
        """Those that its costs have."""
        return {cost.role for cost in self.costs.stages.values()} if self.costs else set()

    def seconds_once(self, name: str) -> float:
        """Of one of the costs in `graph.ONCE`. Zero if it was not measured."""
        return sum(self.costs.stages[name].usual) if self.costs else 0.0

    @cached_property
    def role_waits(self) -> dict[str, float]:
        """`lost_waits` by role, largest first."""
        sums = {role: sum(self.lost_waits.get(part, 0.0) for part in parts) for role, parts in ROLES.items()}
        return dict(sorted(sums.items(), key=lambda item: -item[1]))

    def wait_share(self, *roles: str) -> float:
        """Of the time that recurs, the part that was lost waiting for these roles, or for any."""
        return sum(self.role_waits[role] for role in roles or ROLES) / max(self.recurring_seconds, 1e-9)

    @property
    def is_timed_on_the_device(self) -> bool:
        return bool(self.device and self.device.is_timed)

    @property
    def unseen_device(self) -> str | None:
        """The name of the device that the job trains on, if nothing shows how busy it was.

        It may have been working all the while that the host waited, so no gain can be promised for the job.
        """
        if not self.device or self.device.is_timed or self.device.utilisation is not None:
            return None
        return "the GPU" if self.device.library == "CUDA" else f"the {self.device.library} device"

    @property
    def greatest_gain(self) -> float:
        """Where the simulation knows nothing of the device: no change can make it more than fully busy."""
        busy = self.device.utilisation if self.device and not self.device.is_timed else None
        return 1 / busy if busy else math.inf

    @property
    def gap(self) -> e.Gap | None:
        """Why its times cannot be taken at face value, if they cannot."""
        if self.paused > MUCH_PAUSED * self.seconds:
            reason = f"the job stood still for {words.percent(self.paused / self.seconds)} of this loader's time"
            return e.Gap(reason, "Trace it again without stopping it.")
        return self.unrecorded

    @property
    def why_unpredictable(self) -> str | None:
        if self.unreached_workers:
            return "its workers were not traced"
        if self.batches < _FEWEST_TO_SIMULATE or not self.rate:
            return f"it delivered only {words.count(self.batches, 'batch')}"
        if not self.sees_loading:
            return "none of its loading was recorded"
        if gap := self.gap or (None if self.sees_cpu_use else self.cores_gap):
            return gap.reason
        return self.fault and "a fault in looptrace kept it from being measured"


def once_per_loader(derive: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """Like `functools.cache` for a function of one loader, but the result is freed with that loader."""

    @wraps(derive)
    def once(loader: Any) -> Result:
        results = vars(loader).setdefault("_derived", {})
        if derive not in results:
            results[derive] = derive(loader)
        result: Result = results[derive]
        return result

    return once
