"""Measures a pipeline: the fields of its model, and what a run says that each stage costs."""

from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np
import polars as pl

from looptrace.libraries.dali.addresses import resolve
from looptrace.libraries.dali.explanation import explain
from looptrace.libraries.dali.model import Model, Source, sources_by_stage
from looptrace.libraries.dali.threads import part_of, thread_visibility
from looptrace.libraries.dali.work_items import with_sample_indices
from looptrace.profile.graph import Work
from looptrace.read.dialect import Part, Tables, Thread
from looptrace.read.intervals import Intervals
from looptrace.read.notes import FEW, INTEGER, WORKERS, or_null
from looptrace.read.tables import Loader
from looptrace.reduce.device import uses_gpu
from looptrace.reduce.sums import LENGTH, Records, seconds_in, work_in
from looptrace.reduce.trace import LoaderTrace, Topics

_NOTHING = pl.lit(0)
_OFF_CORE = LENGTH - pl.col("cpu")
_RUNS = ["operator", "operator_setup"]
_TYPICAL_LATENCY_S = 5e-4


class Reader(LoaderTrace):
    essential_probes: ClassVar = {"DALI's pipelines", "nvidia.dali", "worker processes"}
    loader_fields: ClassVar = {
        "settings": {
            **dict.fromkeys(("num_threads", "prefetch_queue_depth"), range(1, 2**16)),
            "batch_size": range(1, 2**31),
            "py_num_workers": WORKERS,
            "source_queue_depth": or_null(FEW),
        },
        "sources": [{"name": str, "stateful": bool, "per_batch": bool, "parallel": bool}],
        "operators": {str: str},
        "operator_lines?": {str: (str, or_null(INTEGER))},
        "unordered_operators?": [str],
        "reordered_operators?": [str],
    }
    topics: ClassVar = {"dali-threads": {"loader": str, "obstacles": {str: or_null(str)}, "already_built": bool}}
    span_labels: ClassVar = {"prepare": "schedule_run"}

    @classmethod
    def batches_ahead(cls, loader: Loader) -> float:
        return float(loader.settings["prefetch_queue_depth"] + (loader.settings["source_queue_depth"] or 0))

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        return tables._replace(spans=resolve(tables, loaders))

    @classmethod
    def index(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        return tables._replace(spans=with_sample_indices(tables.spans, tables.samples, loaders))

    @classmethod
    def part_of(cls, thread: Thread, loaders: list[Loader]) -> Part | None:
        return part_of(thread, loaders)

    @cached_property
    def _sources(self) -> list[Source]:
        return msgspec.convert(self.record.sources, list[Source])

    def measure_model(self) -> Model:
        return Model(
            settings=self.settings,
            sources=self._sources,
            is_asynchronous=bool(self.facts.get("asynchronous", True)),
            has_reader=self.of_kind("read").height > 0,
            has_work_items=self.of_kind("operator_task").height > 0,
            is_fed_by_hand=self._is_fed_by_hand,
            is_fed_from_the_step=any(note["how"] != "iter_setup" for note in self.noted("fed-by-hand")),
            feeds_before_taking=self._feeds_before_taking,
        )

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
        lanes = self.lanes.with_columns(in_pool=pl.col("role") == "dali-pool")
        return lanes.filter(pl.col("in_pool") | pl.col("lane").is_in(self.of_kind("decode")["lane"].unique().to_list()))

    def untraced_batches(self) -> int:
        return self.delivered.height if self.record.sources and self.of_kind("fetch").is_empty() else 0

    def explain(self) -> Topics:
        return explain(self)

    def details(self) -> dict[str, Any]:
        return {"dali_threads": thread_visibility(self)}

    def notes(self) -> list[str]:
        if (threads := thread_visibility(self))["level"] == "full":
            return []
        level = f"DALI's threads were traced at level '{threads['level']}'"
        return [f"{self.name}: {level}: {threads['meaning']}. {threads['how_to_get_more'] or ''}".rstrip()]

    def own_records(self) -> dict[str, Records]:
        of_kind, cpu, sources = self.of_kind, pl.col("cpu"), sources_by_stage(self._sources)
        records = {
            name: Records("source" if name == "serial" else "loading", work_in(self.fetches.filter(is_theirs)))
            for name, numbers in sources.items()
            for is_theirs in [pl.col("source").is_in(numbers)]
        }
        inner = [self.fetches.filter(pl.col("process") == self.main.id)]
        inner += [] if self.facts.get("asynchronous", True) else [of_kind("operator")]
        inner += [of_kind("output")] if uses_gpu(self) else []  # CUDA spins while it waits
        feeds = of_kind("feed") if self._is_fed_by_hand and not self.record.sources else of_kind("feed").clear()
        calls = of_kind("prefetch") if of_kind("prefetch").height else self.calls
        feeding = seconds_in(calls, cpu) - sum(seconds_in(spans, cpu) for spans in (*inner, feeds))
        serializing = work_in(of_kind("serialize"), cpu / max(1, len(sources.keys() - {"serial"})), _NOTHING)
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
        if back is None or self.is_attached:
            return _TYPICAL_LATENCY_S
        return float(max(0, back - (serializing or 0)) + min(out or 0, back)) / 1e9

    def _operator_work(self) -> dict[str, pl.DataFrame | Work]:
        of_kind = self.of_kind
        lanes = self.lanes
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
            pool = self.lanes.filter(role="dali-pool")
            unseen = max(0.0, float(pool["cpu"].sum()) / 1e9 - seconds_in(self.of_kind("operator_task"), pl.col("cpu")))
            pooled = Work(unseen / fed * (self.of_kind("operator_task").height > 0))
            helped = _OFF_CORE * min(1.0, unseen / self.settings["num_threads"] / (seconds_in(runs, _OFF_CORE) or 1))
        return {"mixed operators": work_in(runs, blocked=(_OFF_CORE - helped).clip(0)), "decoder's pool": pooled}
