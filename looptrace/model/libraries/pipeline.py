"""A DALI pipeline: Python sources that feed operators, which share one pool of threads."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from looptrace.model.contract import Records, Topics
from looptrace.model.graph import DEPTHS, WIDTHS, Setting, Settings, Stage, Work
from looptrace.model.intervals import Intervals
from looptrace.model.libraries import explanation
from looptrace.model.libraries.phrases import PIPELINE
from looptrace.model.libraries.pipeline_threads import thread_visibility
from looptrace.model.trace import LENGTH, LoaderTrace, seconds_in, work_in

_NOTHING = pl.lit(0)
_OFF_CORE = LENGTH - pl.col("cpu")
_RUNS = ["operator", "operator_setup"]
_TYPICAL_LATENCY_S = 5e-4
_PART_S = 1.2e-4  # the CPU time that one more task costs the loop's thread; a worker pays twice that


class PipelineTrace(LoaderTrace):
    essential_probes: ClassVar = {"DALI's pipelines", "nvidia.dali", "worker processes"}
    phrases: ClassVar = PIPELINE

    @cached_property
    def _sources(self) -> dict[str, list[int]]:
        """Their numbers, by stage. Callables share the workers, and a source with state has a worker of its own."""
        stages: dict[str, list[int]] = {}
        for number, source in enumerate(self.record.sources):
            name = "serial" if not source["parallel"] else f"stateful {number}" if source["stateful"] else "callables"
            stages.setdefault(name, []).append(number)
        return stages

    def _source_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        workers, depth, stages = max(1, settings["py_num_workers"]), settings["source_queue_depth"] or 1, []
        for name, numbers in sorted(self._sources.items(), key=lambda item: item[0] == "serial"):
            is_per_batch = name == "callables" and any(self.record.sources[n]["per_batch"] for n in numbers)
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
        stages = [Stage("read", "operators", "threads", buffer=4)] if self.of_kind("read").height else []
        for source in sources:
            stages.append(source)
            if source.buffer:
                stages += [Stage("serialize", "transfer", "pool", added_cpu=2 * added)]
                stages += [Stage("latency", "transfer", "sender")]
        depth = settings["prefetch_queue_depth"] if self.facts.get("asynchronous", True) else 1
        threads = settings["num_threads"]
        return [
            *stages,
            *([Stage("by hand", "source")] if self._is_fed_by_hand else []),
            Stage("feed", "transfer", added_cpu=added),
            Stage("serial operators", "operators", "threads", buffer=depth, refills_first=self._feeds_before_taking),
            Stage("pooled operators", "operators", "pool", threads, parts=min(threads, settings["batch_size"])),
            Stage("mixed operators", "operators", "threads"),
            Stage("decoder's pool", "operators", "pool", threads, parts=min(threads, settings["batch_size"])),
            Stage("GPU operators", "operators", "threads"),
        ]

    def tunable(self, settings: Settings) -> list[Setting]:
        is_per_batch = any(s["parallel"] and s["per_batch"] and not s["stateful"] for s in self.record.sources)
        found = [
            # A per-batch source needs a queue as deep as its workers are many.
            Setting("py_num_workers", "workers", WIDTHS, raised_with="source_queue_depth" if is_per_batch else None),
            Setting("num_threads", "threads", WIDTHS),
        ]
        if settings["source_queue_depth"]:
            spelled = "external_source's prefetch_queue_depth"
            found.append(Setting("source_queue_depth", "depth", DEPTHS, spelled=spelled))
        if not self._is_fed_from_the_step:  # it would then ask for batches that the script has not given it
            found.append(Setting("prefetch_queue_depth", "depth", DEPTHS))
        return found

    @property
    def _is_fed_from_the_step(self) -> bool:
        return any(note["how"] != "iter_setup" for note in self.noted("fed-by-hand"))

    @cached_property
    def _is_fed_by_hand(self) -> bool:
        inputs = sum("ExternalSource" in schema for schema in self.facts["operators"].values())
        return bool(self.noted("fed-by-hand") or (inputs and not self.record.sources))

    @cached_property
    def _feeds_before_taking(self) -> bool:
        """pipe.run() tops the queue up and then waits. The iterators take a batch and then top it up."""
        outputs, asked = self.of_kind("output")["start"].to_numpy(), self.delivered["wait_start"].to_numpy()
        taken = outputs[np.minimum(np.searchsorted(outputs, asked), len(outputs) - 1)] if len(outputs) else asked
        feeding = Intervals.of(self.of_kind("feed")).covering(asked, np.maximum(asked, taken))
        return bool(2 * (feeding > 0).sum() > len(asked))

    def operator_threads(self) -> pl.DataFrame:
        """With few threads, the decoder works on the executor's thread in place of one of the pool's."""
        lanes = self.capture.lanes.filter(pl.col("loader") == self.id).with_columns(
            in_pool=pl.col("role") == "dali-pool"
        )
        return lanes.filter(pl.col("in_pool") | pl.col("lane").is_in(self.of_kind("decode")["lane"].unique().to_list()))

    def untraced_batches(self) -> int:
        return self.delivered.height if self.record.sources and self.of_kind("fetch").is_empty() else 0

    def explain(self) -> Topics:
        return explanation.of_pipeline(self)

    def topics_for(self, cause: str) -> set[str]:
        by_cause = {
            "dali-operators": {"py_num_workers", "num_threads"},
            "serial-source": {"py_num_workers", "Operators"},
        }
        return {"Threads", "Functions"} | by_cause.get(cause, set())

    def details(self) -> dict[str, Any]:
        return {"dali_threads": thread_visibility(self)}

    def notes(self) -> list[str]:
        if (threads := thread_visibility(self))["level"] == "full":
            return []
        level = f"DALI's threads were traced at level '{threads['level']}'"
        return [f"{self.name}: {level}: {threads['meaning']}. {threads['how_to_get_more'] or ''}".rstrip()]

    def caveats(self, settings: Settings) -> list[str]:
        if self.of_kind("operator_task").is_empty() and settings["num_threads"] != self.settings["num_threads"]:
            return ["The operator threads' sampled CPU time divides evenly among threads."]
        return []

    def own_records(self) -> dict[str, Records]:
        of_kind, cpu = self.of_kind, pl.col("cpu")
        records = {
            name: Records("source" if name == "serial" else "loading", work_in(self.fetches.filter(is_theirs)))
            for name, numbers in self._sources.items()
            for is_theirs in [pl.col("source").is_in(numbers)]
        }
        inner = [self.fetches.filter(pl.col("process") == self.main.id)]
        inner += [] if self.facts.get("asynchronous", True) else [of_kind("operator")]
        inner += [of_kind("output")] if self.uses_gpu else []  # CUDA spins while it waits
        feeds = of_kind("feed") if self._is_fed_by_hand and not self.record.sources else of_kind("feed").clear()
        calls = of_kind("prefetch") if of_kind("prefetch").height else self.calls
        feeding = seconds_in(calls, cpu) - sum(seconds_in(spans, cpu) for spans in (*inner, feeds))
        serializing = work_in(of_kind("serialize"), cpu / max(1, len(self._sources.keys() - {"serial"})), _NOTHING)
        return records | {
            "serialize": Records("transfer", serializing),
            "latency": Records("transfer", Work(blocked=self._hand_off_latency())),
            "by hand": Records("source", work_in(feeds)),
            "feed": Records("transfer", Work(max(0.0, feeding) / max(1, self.delivered.height))),
            **{name: Records("operators", work) for name, work in self._operator_work().items()},
        }

    def _hand_off_latency(self) -> float:
        """What a round trip to an idle worker adds, apart from the work of serialising."""
        awaited = self.delivered.filter(pl.col("collect_start") < pl.col("fetch_end"))
        back = awaited.select((pl.col("collect_end") - pl.col("fetch_end")).median()).item()
        out = self.delivered.select((pl.col("fetch_start") - pl.col("dispatch_start")).min()).item()
        serializing = self.of_kind("serialize").select(pl.col("cpu").median()).item()
        if back is None:
            return _TYPICAL_LATENCY_S
        return float(max(0, back - (serializing or 0)) + min(out or 0, back)) / 1e9

    def _operator_work(self) -> dict[str, pl.DataFrame | Work]:
        of_kind = self.of_kind
        lanes = self.capture.lanes.filter(pl.col("loader") == self.id)
        pool = lanes.filter(pl.col("role") == "dali-pool")
        fed = max(1, self.delivered.height, of_kind("feed").filter(pl.col("outcome") == "done").height)
        runs, is_mixed = of_kind("operator", "operator_setup"), pl.col("stage").eq_missing("mixed")
        tasks, decodes = (of_kind(kind).filter(~is_mixed) for kind in ("operator_task", "decode"))
        # Where there are no spans, every batch gets an even share of the threads' sampled CPU time.
        for_the_mixed = seconds_in(of_kind("operator_task").filter(is_mixed), pl.col("cpu"))
        executors = lanes.filter(pl.col("role") == "dali-executor")
        serial: pl.DataFrame | Work = Work(float(executors["cpu"].sum()) / 1e9 / fed)
        pooled: pl.DataFrame | Work = Work(max(0.0, float(pool["cpu"].sum()) / 1e9 - for_the_mixed) / fed)
        # The executor's thread joins in the decoder's work, and that part spreads over more threads like the rest.
        lent = work_in(decodes.filter(~pl.col("lane").is_in(pool["lane"].to_list())), blocked=_NOTHING)
        if tasks.height:
            # A task is blocked for its time off the CPU, less its share of the time that the pool waited for cores.
            share = 1 - float(pool["queued"].sum()) / max(1.0, 1e9 * seconds_in(tasks, _OFF_CORE))
            pooled = pl.concat([work_in(tasks, blocked=_OFF_CORE * share * (share > 0.3)), lent])
        elif isinstance(pooled, Work):
            pooled = Work(pooled.cpu + float(lent["cpu"].sum()) / 1e9 / fed)
        on_cpu = pl.col("stage") == "cpu"
        if runs.height:
            # An operator is blocked in its own right only while none of the pool works for it.
            helped = Intervals.of(pl.concat([tasks, decodes, of_kind("reader_wait")])).inside(runs)
            runs = runs.with_columns(alone=(_OFF_CORE - helped).clip(0) * (tasks.height > 0))
            serial = pl.concat(
                [work_in(runs.filter(on_cpu), blocked=pl.col("alone")), lent.with_columns(-pl.col("cpu"))]
            )
        reading = (seconds_in(of_kind("read"), part) / fed for part in (pl.col("cpu"), _OFF_CORE))
        return {
            "serial operators": serial,
            "pooled operators": pooled,
            **self._mixed_work(fed),
            "GPU operators": work_in(runs.filter(pl.col("stage") == "gpu"), blocked=_OFF_CORE),
            "read": Work(*reading),
        }

    def _mixed_work(self, fed: int) -> dict[str, pl.DataFrame | Work]:
        """The mixed decoder has a second pool of num_threads threads, and its operator sleeps while they work."""
        mixed = self.capture.spans.filter(loader=self.id, stage="mixed")
        runs, tasks = (mixed.filter(pl.col("kind").is_in(kinds)) for kinds in (_RUNS, ["operator_task"]))
        tasks = (
            tasks
            if tasks.height
            else mixed.filter(pl.col("kind") == "decode", ~pl.col("lane").is_in(runs["lane"].implode()))
        )
        pooled: pl.DataFrame | Work = work_in(tasks, blocked=_NOTHING)
        helped = pl.lit(Intervals.of(tasks).inside(runs))
        if runs.height and tasks.is_empty():  # all that is known is the CPU time that no work item accounts for
            pool = self.capture.lanes.filter(pl.col("loader") == self.id, pl.col("role") == "dali-pool")
            unseen = max(0.0, float(pool["cpu"].sum()) / 1e9 - seconds_in(self.of_kind("operator_task"), pl.col("cpu")))
            pooled = Work(unseen / fed * (self.of_kind("operator_task").height > 0))
            helped = _OFF_CORE * min(1.0, unseen / self.settings["num_threads"] / (seconds_in(runs, _OFF_CORE) or 1))
        return {"mixed operators": work_in(runs, blocked=(_OFF_CORE - helped).clip(0)), "decoder's pool": pooled}
