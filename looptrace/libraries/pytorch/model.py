"""How a DataLoader is built: its stages and settings, and the words for it."""

from functools import cached_property

from looptrace.libraries.pytorch import DEFAULT_PREFETCH, IN_ORDER, NUM_WORKERS, PERSISTENT_WORKERS, PREFETCH_FACTOR
from looptrace.libraries.pytorch.builders import Builder, Request, builder_of
from looptrace.plugins import Setting, Settings
from looptrace.profile.graph import Stage
from looptrace.profile.model import LoaderModel

_PHRASES = {
    "library": "torch",
    "loader": "DataLoader",
    "init": "worker_init_fn",
    "collate": "collate_fn",
    "fork": "multiprocessing_context='fork'",
    "rebuilt": "The DataLoader is built anew each time, so persistent_workers alone keeps nothing: keep one "
    "DataLoader, change what its sampler yields, and then set persistent_workers=True.",
    "spread": "even shards for all workers",
    "shard": "Every worker runs the whole of __iter__. Give each its own files or range to read, by "
    "torch.utils.data.get_worker_info().id and .num_workers.",
    "seed": "in worker_init_fn, from torch.initial_seed()",
    "reshuffle": "Call sampler.set_epoch(epoch) before each epoch, or stop seeding the sampler's generator anew.",
    "pin less": "Pin less: return uint8 and convert on the GPU, or try pin_memory=False.",
    "setup": "For a DataPipe, iter() pickles the whole graph to find its parts. Keep large fields out of it: hold "
    "paths, and load the data in __iter__.",
    "discards": "Accelerate has every rank read the whole stream and keep one part in {ranks}.",
    "split by rank": "Give each rank its own shards, for example with datasets.distributed.split_dataset_by_node, and "
    "do not pass that loader to prepare().",
    "loads for all": "Accelerate reads this stream on rank 0 alone and sends each rank its batch (dispatch_batches).",
    "dispatch": "Give rank 0 more workers, or give each rank its own shards and loader. dispatch_batches=False alone "
    "makes every rank read the whole stream.",
}
_CANNOT_PERSIST = "Workers of this kind cannot persist, so make epochs longer, or use the loader's default kind."


class Model(LoaderModel):
    is_stream: bool = False
    shards_itself: bool = False
    """The stream's code asks which worker it is in."""
    shards: int | None = None
    """For a stream that did not divide itself evenly, how many workers had data. More would get none."""
    is_rebuilt: bool = False
    """A new DataLoader is made for each epoch, and so has new workers whatever its settings."""
    ends_its_workers: bool = False
    """Its library stops them after each epoch, and persistent_workers would leave the next epoch with none."""
    built_by: str | None = None
    request: Request | None = None
    start_method: str | None = None
    has_threads: bool = False
    """Its workers are threads."""
    is_resumable: bool = False
    """Its workers save their state with their batches, for the job's checkpoints."""
    pins: bool = False
    has_own_sampler: bool = False
    has_own_worker_init: bool = False
    gil: float = 0.0
    between_fetches: float = 0.0
    """How long a worker takes to get to a task that was already waiting."""
    sharing: float = 0.0
    """What collating a batch takes longer in a worker, which stacks it straight into fresh shared memory."""

    @cached_property
    def builder(self) -> Builder | None:
        """None if the user's own code calls DataLoader."""
        return builder_of(self.built_by, self.request)

    @property
    def _stays_rebuilt(self) -> bool:
        """Whether it would be built anew even with persistent workers."""
        would_be_kept = self.builder and self.builder.keeps_a_persistent_loader
        return self.is_rebuilt and bool(self.settings["persistent_workers"] or not would_be_kept)

    @property
    def phrases(self) -> dict[str, str]:
        unbatched = {} if self.settings["batch_size"] else {"larger batches": "Make each batch that it returns larger"}
        saving = {"collate": "collate_fn and state_dict"} if self.is_resumable and self.worker_count else {}
        ending = {"rebuilt": _CANNOT_PERSIST} if self.ends_its_workers else {}
        return super().phrases | _PHRASES | unbatched | saving | ending | (self.builder.phrases if self.builder else {})

    @property
    def may_repeat_data(self) -> bool:
        """The evidence that it does not is in its code, or in workers that got unequal parts."""
        return self.is_stream and not (self.shards_itself or self.shards)

    def completed(self, changes: Settings) -> Settings:
        settings = super().completed(changes)
        has_workers = settings["num_workers"] > 0
        settings["prefetch_factor"] = int(settings["prefetch_factor"] or DEFAULT_PREFETCH) if has_workers else None
        settings["persistent_workers"] = has_workers and bool(settings["persistent_workers"])
        return settings

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        sampler, rest = Stage("sampler", "sampler"), Stage("loop", "overhead")
        workers = settings["num_workers"]
        sharing = self.sharing * (bool(workers) - bool(self.settings["num_workers"]))
        if not workers:
            return [sampler, Stage("load", "loading", added_cpu=sharing), Stage("pin", "transfer"), rest]
        load = Stage(
            "load",
            "loading",
            "threads" if self.has_threads else "processes",
            width=workers,
            buffer=workers * int(settings["prefetch_factor"] or DEFAULT_PREFETCH),
            routing="sharded" if self.is_stream else "round_robin",
            shards=None if spread else self.shards,
            ordered=settings["in_order"] is not False,
            restarts_each_epoch=not settings["persistent_workers"] or self._stays_rebuilt,
            added_cpu=self.between_fetches + sharing,
            gil=self.gil * self.has_threads,
        )
        receiving = [Stage("receive", "transfer", "threads"), Stage("pin", "transfer", "pool")]
        arrival = receiving if self.pins else [Stage("receive", "transfer", "receiver")]
        return [sampler, load, Stage("serialize", "transfer", "sender"), *arrival, rest]

    def tunable(self, settings: Settings) -> list[Setting]:
        risk = None if self.settings["num_workers"] else "Each worker will have its own copy of the dataset."
        if self.is_resumable:
            risk = f"{risk or ''} It cannot resume from a state that was saved with another number of workers.".lstrip()
        if may_repeat := self.may_repeat_data and settings["num_workers"] > 1:  # One worker has nothing to share.
            risk = "Nothing shows that this stream shards itself, so each worker may yield all of it."
        found = [NUM_WORKERS._replace(risk=risk, needs_code=may_repeat)]
        if settings["num_workers"]:
            can_persist = not (self._stays_rebuilt or self.ends_its_workers)
            found += [PREFETCH_FACTOR, PERSISTENT_WORKERS] if can_persist else [PREFETCH_FACTOR]
            # Older versions of torch lack it, and a state that is saved out of order does not resume rightly.
            found += [] if settings["in_order"] is None or self.is_resumable else [IN_ORDER]
        return self.builder.offered(found) if self.builder else found

    def topics_for(self, cause: str) -> set[str]:
        topics = {"Threads", "Functions"} | ({"Sampler", "Batches"} if self.has_own_sampler else set())
        is_about_starting = self.has_own_worker_init or cause == "worker-startup"
        return topics | ({"Worker start", "The dataset"} if is_about_starting else set())

    def as_the_user_writes(self, settings: Settings) -> tuple[Settings, str]:
        arguments, where = super().as_the_user_writes(settings)
        return arguments, self.builder.where if self.builder else where

    def assumptions(self, settings: Settings) -> list[str]:
        found = []
        if self.builder and self.builder.override and settings["num_workers"] > self.worker_count:
            found.append(f"{self.builder.override} This supposes that the loader does get its workers.")
        if self.is_stream and settings["num_workers"] > max(1, self.worker_count) and self.shards is None:
            found.append("The stream divides its reading evenly among workers, and no worker reads what it then skips.")
        if settings["num_workers"] and not self.worker_count:
            method = self.start_method or "fork"
            found.append(
                f"Workers start by {method} and pass batches on at a typical cost: this run had none to measure."
            )
        if self._stays_rebuilt and settings["persistent_workers"] and not self.settings["persistent_workers"]:
            found.append("The DataLoader is still built anew for each epoch, so persistent_workers keeps no worker.")
        return found
