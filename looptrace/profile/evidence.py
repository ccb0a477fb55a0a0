"""The parts of a loader's profile: what was measured of its time, its workers, its dataset and its failures."""

from typing import Any, NamedTuple

from msgspec import Struct

from looptrace.profile.graph import Cut, Work

Window = tuple[int, int]
"""A stretch of the run, from one point in time to another."""

Place = tuple[str, int]
"""A file and a line."""

Snapshot = dict[str, Any]
"""What the probe saw of a dataset at one moment: a `dataset` note, as docs/capture-format.md describes it."""


class Time(NamedTuple):
    """Sums over some spans."""

    spans: float = 0.0
    seconds: float = 0.0
    cpu: float = 0.0
    queued: float = 0.0
    """Waiting for a core."""
    blocked: float = 0.0
    with_helpers: float = 0.0
    """CPU time, with that of the process's other threads meanwhile."""

    @property
    def mean(self) -> float:
        return self.seconds / max(1.0, self.spans)

    def share(self, part: float) -> float:
        return part / self.seconds if self.seconds else 0.0

    @property
    def blocked_share(self) -> float:
        return self.share(self.blocked)


class Cost(NamedTuple):
    """Time that something took, and a stretch that shows it."""

    seconds: float = 0.0
    window: Window | None = None


class Gap(NamedTuple):
    """Something that the capture lacks, and so a reason to conclude less from it."""

    reason: str
    advice: str


class Totals(NamedTuple):
    """What a loader did after the capture's budget was spent. Times are nanoseconds."""

    name: str = ""
    batches: int = 0
    samples: int = 0
    waiting: int = 0
    elapsed: int = 0


class Epoch(Struct, kw_only=True):
    number: int
    start: int
    end: int
    seconds: float
    batches: int
    samples: int
    waited: float
    first_batch: int | None = None
    exhausted: bool = True
    waits: dict[str, float] | None = None
    """By what they were charged to, for the first few epochs."""


class Phase(Struct, kw_only=True):
    """A stretch that differs from those beside it in what the loop waits for."""

    start: int
    end: int
    seconds: float
    """The loader's own, between the two."""
    waited: float
    largest_wait: str
    """A role."""
    typical: tuple[tuple[str, Work], ...] = ()
    """Past the budget, where batches have no records: what each role cost a batch."""

    @property
    def wait_fraction(self) -> float:
        return self.waited / self.seconds


class Device(Struct, kw_only=True):
    """The GPU, or any other device that works through a queue while the host runs ahead."""

    library: str = "CUDA"
    is_timed: bool = False
    """The device's own wait was measured, by events."""
    utilisation: float | None = None
    """By NVML. A rank that waits in a collective reads 100%, so a job with several ranks has no figure."""
    busy_by_events: float = 1.0
    """Over the same time as `utilisation`."""


class Memory(Struct, kw_only=True):
    """In bytes."""

    main: float = 0.0
    per_worker: float = 0.0
    per_batch: float = 0.0
    available: float = 2.0**62
    """The least that the machine had."""
    shm_peak: int = 0


class SharedResource(Struct, kw_only=True):
    """A disk, lock or server that the workers queue for."""

    capacity: float
    """How many samples it serves at a time. Fractional where part of the blocked time is spent elsewhere."""
    alone: float
    """Seconds that a sample is blocked when it does not queue."""
    crowded: float
    """Seconds that a sample was blocked on average."""
    sign: str
    """The dependence between workers that shows it, in words."""


class Cache(Struct, kw_only=True):
    """A store in the dataset that fills as it is read."""

    name: str
    entries: float
    """What one process added in its first epoch."""
    limit: int | None = None
    samples: float
    """What one process loaded in that time."""
    refills: int = 0
    """How many later sets of workers filled it again."""
    bytes_per_entry: float | None = None
    distinct_samples: int = 0
    typical_share: float | None = None
    """The median sample's time, over the mean's."""

    @property
    def is_coarse(self) -> bool:
        """Many samples share each entry, so every worker soon holds them all."""
        return self.entries < self.samples / 2


class Mutation(Struct, kw_only=True):
    """Loading changed a stored sample that had already changed in an earlier epoch."""

    name: str
    length: int
    how: str
    """"edited" or "overwritten"; see the `mutated` note."""
    place: tuple[str, int] | None = None


class Growth(Struct, kw_only=True):
    """A container that was still growing steadily when it was last seen in the first epoch, in one process."""

    name: str
    entries: int
    """How many it had gained by then."""
    fetches: int
    """How many batches the process had loaded by then."""
    bytes_per_entry: float = 0.0
    """The process's growth, over the container's. So is `descriptors_per_entry`."""
    descriptors_per_entry: float = 0.0
    descriptors: int = 0
    """How many the process had open."""
    place: tuple[str, int] | None = None


class Tensors(NamedTuple):
    """Those of a batch that a worker sends."""

    elements: int = 0
    shown: int = 0
    """Their own bytes."""
    hidden: int = 0
    """The other bytes of the storages that they are views of, which are copied along with them."""


class RankData(Struct, kw_only=True):
    """What tells whether ranks train on the same samples. Each checksum is None where it could not be taken."""

    batches: int | None = None
    """Of what a few of the first batches held."""
    indices: int | None = None
    """Of the first batches' indices."""
    dataset: tuple[str, int] | None = None
    """A hash of what the dataset holds, which only one launcher's ranks can share, and a byte that all can."""
    whole_epoch: int | None = None
    """The samples in its first epoch, if that took each of the dataset's once."""
    is_data_parallel: bool = False
    """DistributedDataParallel spans all ranks, so each holds the whole model."""


class LastStep(Struct, kw_only=True):
    """The loop of one of several ranks took a batch, and neither asked for another nor was seen to move on."""

    window: Window
    usual: float
    """The seconds from one batch to the next."""
    has_hung: bool
    place: tuple[str, int] | None = None
    """The user's line on which it stood."""
    was_left_behind: bool = False
    """It lies past the budget, where the launcher saw that another rank ran out as this one took its batch."""


class ProcessRecord(Struct, kw_only=True):
    """The loader's main process, or one of its workers."""

    pid: int
    label: str
    start: int = 0
    end: int = 0
    worker_id: int | None = None
    epoch: int | None = None
    """The epoch in which a worker was started."""
    exit_status: int | None = None
    was_missed: bool = False
    """It ended in the middle of its work, and the loop then failed for want of its batch."""
    ran_out_of: list[str] = []
    """"shm" or "descriptors"."""
    descriptors: list[int] = []
    """How many it had open, over time."""
    pages: list[tuple[int, int, int]] = []
    """A time, its private bytes then, and the bytes that it still shared with its parent."""
    warmed_up: int | None = None
    """When it had built its first few batches."""
    snapshots: list[Snapshot] = []


class UnfinishedFetch(Struct, kw_only=True):
    """A fetch that raised, or was still going when the records end."""

    pid: int
    label: str
    """Its process's."""
    worker_id: int | None = None
    start: int
    end: int
    last_progress: int
    """When it began the sample, or the collation, that it never finished."""
    epoch: int | None = None
    batch: int | None = None
    index: int | None = None
    key: str | None = None
    was_collating: bool = False
    is_open: bool = True
    error: str | None = None
    """The type of what it raised."""
    has_hung: bool = False
    """It lasted far longer than those that finished."""
    blocked_in: str | None = None
    """A kernel function."""
    stack: list[str] = []
    running_on: list[tuple[str, int, str]] | None = None
    """If it hung on a core, and not blocked: the file, line and function of each place seen, outermost first."""

    @property
    def doing(self) -> str:
        batch = f"batch {self.batch} of epoch {self.epoch}" if self.batch is not None else "a batch"
        if (sample := self.key or self.index) is not None:
            return f"loading sample {sample} of {batch}"
        return f"{'collating' if self.was_collating else 'loading'} {batch}"

    @property
    def address(self) -> dict[str, int | None]:
        return {"epoch": self.epoch, "batch": self.batch, "index": self.index}


class Hang(Struct, kw_only=True):
    """The loop's last wait, which brought no batch and was far longer than those that did."""

    seconds: float
    window: Window
    beyond: float
    """The seconds of it that lie after the loader's own time, which ends with its last batch."""
    paused: float = 0.0
    inside: str | None = None
    """The kind of span that never finished meanwhile, if it is not a fetch."""


class SlowFetches(Struct, kw_only=True):
    """The fetches that are like the one at the middle of all the time that was lost to slow ones."""

    count: int
    share: float
    usual: float
    least: float
    most: float
    window: Window
    """Of the one that held the loop up longest, and that wait."""
    indices: list[int] = []
    """Of the three slowest samples."""
    slowest_sample: float = 0.0


class SerialLoading(Struct, kw_only=True):
    """Loading that no worker can take on."""

    source: str | None = None
    """The costliest source that is called in the loop's thread."""
    source_seconds: float = 0.0
    all_sources_seconds: float = 0.0
    fed_by: str | None = None
    """The function through which the script feeds the loader by hand, if it does."""
    feeding_seconds: float = 0.0
    feeding: Cut = Cut("step", 0.0, 0.0)
    """The part of the step that goes into that."""


class DiskUse(NamedTuple):
    seconds: float = 0.0
    bytes: float = 0.0
    blocked_per_sample: float = 0.0


class Reading(Struct, kw_only=True):
    """Sums over one part of a run."""

    seconds: float
    waited: float
    samples: float
    blocked: float
    """The seconds for which its fetches were."""
    from_disk: float
    asked_for: float
    """Bytes, by calls such as read(), whether or not they were cached."""

    @property
    def rate(self) -> float:
        return self.samples / self.seconds if self.seconds else 0.0


class DiskOnset(Struct, kw_only=True):
    """Reads that had been served from memory began to reach the disk."""

    window: Window
    before: Reading
    after: Reading


class FirstUse(Struct, kw_only=True):
    """Work that each loading process did once, on the way to its first sample."""

    waited: float
    """The seconds for which that kept the loop waiting."""
    window: Window
    recurs: bool = False
    """Workers that were started for later epochs did it again."""
    line: Place | None = None
    """The user's innermost line that holds most of it."""
    caller: Place | None = None
    place: Place | None = None
    """Whichever of the two sets it off."""


class StreamEnd(Struct, kw_only=True):
    """Work that each loading process did once in each epoch, as its part of the stream ran out."""

    seconds: float
    """Each time."""
    window: Window
    line: Place | None = None
    """The user's innermost line that holds most of it."""


class Order(NamedTuple):
    """The indices that the epochs began with."""

    epochs: int = 0
    distinct_orders: int = 0
    compared: int = 0
    """How many indices of each epoch."""
    distinct_samples: int = 0


class EmptySteps(NamedTuple):
    """Batches that the loop took with next to no step, where others had a real one."""

    steps: int = 0
    """How many steps of either kind were looked at."""
    share: float = 0.0
    runs: int = 0
    """How many unbroken runs of them there were."""
    long_runs: int = 0
    share_in_long_runs: float = 0.0
    pattern: list[bool] = []  # noqa: RUF012
    """For the first steps, whether each was empty."""
    seconds: float = 0.0
    """Of the long runs, as are the fields below."""
    window: Window | None = None
    place: Place | None = None
    """The user's line that takes them."""
    drained_epochs: int = 0
    """How many whole passes had no step, if those hold most of them."""
    is_counting: bool = False
    """That line only counts them."""
    is_catching_up: bool = False
    """They are the job's first batches, and training begins in the middle of an epoch."""


class StageFigures(Struct, kw_only=True):
    """How busy one stage was, as summary.json has it."""

    name: str
    count: int
    busy: float | None
    ms_per_sample: float | None
    detail: str


class ThreadTime(Struct, kw_only=True):
    """A worker's or an operator thread's life, in seconds by state."""

    name: str
    role: str
    seconds: dict[str, float]
