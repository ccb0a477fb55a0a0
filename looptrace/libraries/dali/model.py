"""How a pipeline is built: Python sources that feed operators, which share one pool of threads. And its words."""

from msgspec import Struct

from looptrace.libraries.dali import NUM_THREADS, PREFETCH_QUEUE_DEPTH, PY_NUM_WORKERS, SOURCE_QUEUE_DEPTH
from looptrace.plugins import Setting, Settings
from looptrace.profile.graph import Stage
from looptrace.profile.model import LoaderModel

_PART_S = 1.2e-4  # the CPU time that one more task costs the loop's thread; a worker pays twice that
_PHRASES = {
    "library": "DALI",
    "loader": "pipeline",
    "dataset": "source",
    "worker": "Python worker",
    "init": "the source's set-up",
    "collate": "collation",
    "fork": "py_start_method='fork'",
    "spread": "a parallel source with no state",
    "seed": "from sample_info.idx_in_epoch",
    "send less": "Return less from the source: encoded bytes, or uint8 at the final size, and let operators expand it.",
    "stateless": "Rewrite it as a function of SampleInfo with no state, so that any worker can load any sample.",
    "parallel": "Give external_source a function of SampleInfo with no state, and parallel=True; py_num_workers then "
    "applies. Workers get their own copy of the source, and must start before CUDA does or use spawn.",
    "operators": "dali-operators",
    "feeding hook": "iter_setup",
    "operator python_function": "python_function runs one sample at a time, under the GIL. Replace it with DALI's own "
    "operators, or move its work into a parallel external_source.",
    "reader": "The reader's one thread waits for storage. Use faster storage, or larger files such as TFRecord.",
    "offload": "With a GPU, device='mixed' and 'gpu' move decoding and other operators there.",
}
_TOPICS = {"dali-operators": {"py_num_workers", "num_threads"}, "serial-source": {"py_num_workers", "Operators"}}


class Source(Struct):
    name: str
    stateful: bool
    per_batch: bool
    parallel: bool


def sources_by_stage(sources: list[Source]) -> dict[str, list[int]]:
    """Their numbers. Callables share the workers, and a source with state has a worker of its own."""
    stages: dict[str, list[int]] = {}
    for number, source in enumerate(sources):
        name = "serial" if not source.parallel else f"stateful {number}" if source.stateful else "callables"
        stages.setdefault(name, []).append(number)
    return stages


class Model(LoaderModel):
    sources: list[Source]
    is_asynchronous: bool = True
    has_reader: bool = False
    has_work_items: bool = True
    """Those of its pool were recorded."""
    is_fed_by_hand: bool = False
    is_fed_from_the_step: bool = False
    feeds_before_taking: bool = False

    @property
    def phrases(self) -> dict[str, str]:
        stateful = next((source.name for source in self.sources if source.stateful), "")
        return super().phrases | _PHRASES | {"source with state": stateful}

    def _source_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        workers, depth, stages = max(1, settings["py_num_workers"]), settings["source_queue_depth"] or 1, []
        for name, numbers in sorted(sources_by_stage(self.sources).items(), key=lambda item: item[0] == "serial"):
            is_per_batch = name == "callables" and any(self.sources[number].per_batch for number in numbers)
            if name == "callables" or spread:
                parts = 1 if is_per_batch else min(workers, settings["batch_size"])
                stages.append(Stage(name, "loading", "processes", workers, depth, parts))
            elif name == "serial":
                stages.append(Stage(name, "source"))
            else:
                stages.append(Stage(name, "loading", "processes", 1, depth, shards=1))
        return stages

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        def tasks(stages: list[Stage]) -> int:
            return sum(stage.parts for stage in stages if stage.buffer)

        sources = self._source_stages(settings, spread)
        added = (tasks(sources) - tasks(self._source_stages(self.settings, False))) * _PART_S
        stages = [Stage("read", "operators", "threads", buffer=4)] if self.has_reader else []
        for source in sources:
            stages.append(source)
            if source.buffer:
                stages += [Stage("serialize", "transfer", "pool", added_cpu=2 * added)]
                stages += [Stage("latency", "transfer", "sender")]
        depth = settings["prefetch_queue_depth"] if self.is_asynchronous else 1
        threads = settings["num_threads"]
        return [
            *stages,
            *([Stage("by hand", "source")] if self.is_fed_by_hand else []),
            Stage("feed", "transfer", added_cpu=added),
            Stage("serial operators", "operators", "threads", buffer=depth, refills_first=self.feeds_before_taking),
            Stage("pooled operators", "operators", "pool", threads, parts=min(threads, settings["batch_size"])),
            Stage("mixed operators", "operators", "threads"),
            Stage("decoder's pool", "operators", "pool", threads, parts=min(threads, settings["batch_size"])),
            Stage("GPU operators", "operators", "threads"),
        ]

    def tunable(self, settings: Settings) -> list[Setting]:
        # A source that makes whole batches needs a queue as deep as its workers are many.
        is_per_batch = any(source.parallel and source.per_batch and not source.stateful for source in self.sources)
        found = [PY_NUM_WORKERS._replace(raised_with=SOURCE_QUEUE_DEPTH.name if is_per_batch else None), NUM_THREADS]
        found += [SOURCE_QUEUE_DEPTH] if settings["source_queue_depth"] else []
        # Fed from the step, a deeper queue would ask for batches that the script has not given it.
        return found + ([] if self.is_fed_from_the_step else [PREFETCH_QUEUE_DEPTH])

    def topics_for(self, cause: str) -> set[str]:
        return {"Threads", "Functions"} | _TOPICS.get(cause, set())

    def assumptions(self, settings: Settings) -> list[str]:
        if not self.has_work_items and settings["num_threads"] != self.settings["num_threads"]:
            return ["The operator threads' sampled CPU time divides evenly among threads."]
        return []
