"""Measures a PyDataset."""

from functools import cached_property
from typing import ClassVar

import polars as pl

from looptrace import words
from looptrace.libraries.keras.model import Model
from looptrace.libraries.keras.tickets import with_the_loops_numbers
from looptrace.profile.evidence import Gap
from looptrace.profile.graph import Work
from looptrace.read.dialect import Tables
from looptrace.read.intervals import Intervals
from looptrace.read.notes import ID, INTEGER, WORKERS, Either, or_null
from looptrace.read.tables import Loader
from looptrace.reduce.gil import Gil, StepsGil, gil_use, steps_gil
from looptrace.reduce.sums import BLOCKED, Records, seconds_in, work_in
from looptrace.reduce.trace import LoaderTrace, Topics
from looptrace.reduce.worker_starts import typical_starts

_PREFETCHED_BY_TF_DATA = 2
_STOPPING = Work(blocked=0.1)  # Keras waits that long for one more batch, to be sure that its queue is empty.
# What passing a batch through a pool's pipe typically costs at each end: for the batch, and for each of its bytes.
_SENDING, _RECEIVING = (2e-4, 1.0e-9), (3e-4, 1.2e-9)


class Reader(LoaderTrace):
    essential_probes: ClassVar = {"Keras", "tf.data", "worker processes"}
    loader_fields: ClassVar = {
        "settings": {"workers": WORKERS, "use_multiprocessing": Either(bool, INTEGER), "max_queue_size": ID},
        "runs_on": Either("caller", "threads", "processes"),
        "passes_settings_at?": or_null((str, ID)),
        **dict.fromkeys(("calls_super?", "is_under_tf_data?"), bool),
    }
    topics: ClassVar = {"unseen-waits": {"loader": str}}
    span_labels: ClassVar = {"fetch": "__getitem__"}

    @classmethod
    def batches_ahead(cls, loader: Loader) -> float:
        return float(loader.settings["max_queue_size"] + loader.settings["workers"] + _PREFETCHED_BY_TF_DATA)

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        return tables._replace(spans=with_the_loops_numbers(tables.spans, loaders))

    def why_unseen(self) -> Gap | None:
        if self.facts.get("are_waits_unseen"):
            return Gap("the loop takes its batches inside a tf.function", "See the note below.")
        return None

    @cached_property
    def _gil(self) -> Gil:
        return gil_use(self, self.fetches, self.settings["workers"] if self.facts["runs_on"] == "threads" else 1)

    @cached_property
    def _steps_gil(self) -> StepsGil:
        pool, held = self.facts["runs_on"], seconds_in(self.fetches, pl.col("cpu")) * self._gil.held
        return steps_gil(
            self, held, pool == "threads" or (pool == "caller" and bool(self.facts.get("is_under_tf_data")))
        )

    @property
    def gil_waited(self) -> float:
        return self._gil.waited

    @cached_property
    def collecting(self) -> Intervals:
        return self.waiting

    def measure_model(self) -> Model:
        prefetched = _PREFETCHED_BY_TF_DATA * bool(self.facts.get("is_under_tf_data"))
        place = self.facts.get("passes_settings_at")
        return Model(
            settings=self.settings,
            prefetched=prefetched * (self.facts["runs_on"] == "caller"),
            prefetched_alone=prefetched,
            title=self.facts["title"],
            gil=self._gil.held,
            gil_held=self._gil.held if self._gil.is_measured else None,
            steps_gil_wait=self._steps_gil.share,
            start_method=self.facts.get("start_method"),
            passes_settings_at=place and tuple(place),
            calls_super=self.facts.get("calls_super", True),
        )

    def own_records(self) -> dict[str, Records]:
        taking, inline = self.of_kind("wait").filter(outcome="done"), self.fetches.filter(self.is_callers)
        own = max(0.0, seconds_in(taking, pl.col("cpu")) - seconds_in(inline, pl.col("cpu"))) / max(1, taking.height)
        size = next((note["bytes"] for note in self.noted("batch")), 0)
        sending, receiving = (Work(each + size * per_byte) for each, per_byte in (_SENDING, _RECEIVING))
        stopping = self._per_epoch("shutdown") if self.of_kind("shutdown").height else _STOPPING
        records = typical_starts(self) | {
            "load": Records("loading", work_in(self.fetches, blocked=BLOCKED * (1 - self._gil.waited))),
            "loop": Records("overhead", Work(own)),
            "send": Records("transfer", sending, is_assumed=True),
            "receive": Records("transfer", receiving, is_assumed=True),
            "prepare": Records("setup", self._per_epoch("prepare")),
            "shut-down": Records("startup", stopping),
        }
        return records | self._steps_gil.records | self._measured_processes()

    def _per_epoch(self, kind: str) -> Work:
        spans = self.of_kind(kind)
        return Work(seconds_in(spans, pl.col("cpu")), seconds_in(spans, BLOCKED)).times(1 / max(1, self.epochs.height))

    def _measured_processes(self) -> dict[str, Records]:
        """A batch is written only as fast as the loop's process reads it, so only that CPU time is the worker's own."""
        found, spawns = {}, self.of_kind("spawn")
        if (sends := self.of_kind("serialize")).height:
            found["send"] = Records("transfer", work_in(sends, blocked=pl.lit(0)))
        if used := [
            x["cpu"] / 1e9 for worker in self.workers for x in worker.notes if x["topic"] == "ready" and "cpu" in x
        ]:
            found["start-up"] = Records("startup", Work(sum(used) / len(used)))
            spawning = Work(seconds_in(spawns, pl.col("cpu")), seconds_in(spawns, BLOCKED))
            found["spawn"] = Records("startup", spawning.times(1 / max(1, spawns.height)))
        return found

    def explain(self) -> Topics:
        pool, count = self.facts["runs_on"], self.settings["workers"]
        if pool == "caller":
            thread = "A thread of tf.data" if self.model.prefetched else "The loop"
            yield "Workers", f"None. {thread} calls __getitem__, which returns a whole batch."
            return
        workers = words.count(count, "thread" if pool == "threads" else "process")
        yield (
            "Workers",
            f"Each of {workers} calls __getitem__ for a whole batch. Batches reach the loop in order, through a queue "
            f"of {self.settings['max_queue_size'] or 'any length'}.",
        )
        yield (
            "Epochs",
            "Keras starts new workers for each epoch. As one ends, it waits for the batches that they have begun, "
            "keeps those for the next epoch, and then waits 0.1 s more.",
        )
