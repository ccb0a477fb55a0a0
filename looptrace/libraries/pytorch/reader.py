"""Measures a DataLoader: the fields of its model, and what a run says that each stage costs."""

import re
from functools import cached_property
from typing import ClassVar

import msgspec
import numpy as np
import polars as pl

from looptrace.libraries.pytorch.builders import Request
from looptrace.libraries.pytorch.explanation import explain
from looptrace.libraries.pytorch.model import Model
from looptrace.libraries.pytorch.saved_state import count_in_fetches
from looptrace.libraries.pytorch.streams import number_streams
from looptrace.profile.graph import Cut, Work
from looptrace.read.dialect import Tables
from looptrace.read.intervals import Intervals
from looptrace.read.notes import AMOUNT, INTEGER, WORKERS, Either, or_null
from looptrace.read.tables import Loader
from looptrace.reduce.gil import Gil, gil_use
from looptrace.reduce.handoffs import held_up_by_loading
from looptrace.reduce.sums import BLOCKED, LENGTH, Records, seconds_in, work_in
from looptrace.reduce.trace import LoaderTrace, Topics
from looptrace.reduce.worker_starts import EXIT_SHARE, typical_starts

_LIBRARY_SAMPLER = re.compile(r"(Sequential|\w*Random|\w*Distributed|Batch|_InfiniteConstant|_Repeat)Sampler\w*")
_PARTS = pl.col("cpu"), pl.col("blocked")
# For a run without workers: what a hand-off typically costs for a batch, for each tensor in it, and for each byte.
_TYPICAL = {
    "serialize": (Work(4e-4), Work(8e-5, 1e-5), Work(6e-10)),
    "receive": (Work(5e-4, 1e-4), Work(2.2e-4, 1.9e-4), Work(1e-10)),
}
_TYPICAL_BETWEEN_S, _TYPICAL_CALL_S = 1e-4, 2e-4
_SHARING_S_PER_BYTE = 9e-10  # mostly page faults


class Reader(LoaderTrace):
    essential_probes: ClassVar = {"PyTorch's DataLoader", "torch.utils.data.dataloader", "worker processes"}
    loader_fields: ClassVar = {
        "settings": {
            "num_workers": WORKERS,
            "prefetch_factor": or_null(range(2**20)),
            "batch_size": or_null(AMOUNT),
            **dict.fromkeys(("persistent_workers", "in_order"), Either(bool, INTEGER, None)),
        },
        "request?": or_null(
            {
                "package": str,
                "function": str,
                "argument": str,
                "asked": or_null(INTEGER),
                "given": INTEGER,
                "on": or_null(str),
            }
        ),
    }
    dispatch_names_worker = True
    model_type: ClassVar = Model

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        return number_streams(count_in_fetches(tables), loaders)

    def measure_model(self) -> Model:
        facts = self.facts
        return self.model_type(
            settings=self.settings,
            is_stream=bool(facts.get("stream")),
            shards_itself=bool(facts.get("shards_itself")),
            shards=self._shards,
            is_rebuilt=bool(
                self.noted("rebuilt") or (self.settings["persistent_workers"] and len(self.generations) > 1)
            ),
            ends_its_workers=bool(self.noted("workers_cannot_persist")),
            built_by=facts.get("built_by"),
            request=msgspec.convert(facts.get("request"), Request | None),
            start_method=facts.get("start_method"),
            has_threads=self._has_threads,
            is_resumable=bool(self.noted("resumable")),
            pins=self.of_kind("pin").height > 0,
            has_own_sampler=not _LIBRARY_SAMPLER.fullmatch(facts.get("sampler") or "BatchSampler"),
            has_own_worker_init=self.of_kind("worker_init").height > 0 and not facts.get("built_by"),
            gil=self._gil.held,
            between_fetches=self._time_between_fetches,
            sharing=self._sharing,
            sending_state=self._sending_state if self.of_kind("save_state").height else (),
        )

    @cached_property
    def _batch(self) -> dict[str, float]:
        """Its tensors and bytes."""
        return next(iter(self.noted("batch")), {"tensors": 2, "bytes": 0})

    @cached_property
    def _sharing(self) -> float:
        """Only torch's own collate_fn does this. After any other, the feeder thread copies the batch there."""
        if self.facts.get("own_collate") or not self.settings["batch_size"] or self._has_threads:
            return 0.0
        typical = _SHARING_S_PER_BYTE * self._batch["bytes"]
        collating = self.collate_share * seconds_in(self.fetches, pl.col("cpu")) / max(1, self.fetches.height)
        return min(typical, collating) if self.settings["num_workers"] else typical

    @cached_property
    def _has_threads(self) -> bool:
        return bool(self.worker_fetches.height) and not self.workers

    @cached_property
    def _gil(self) -> Gil:
        return gil_use(self, self.worker_fetches, self.settings["num_workers"] * self._has_threads)

    @property
    def gil_waited(self) -> float:
        return self._gil.waited

    @cached_property
    def shuffles(self) -> bool:
        sampler = self.facts.get("sampler") or ""
        if sampler in ("DistributedSampler", "StatefulDistributedSampler"):  # they shuffle unless told not to
            return not self.loaded_samples.sort("epoch", "batch", maintain_order=True)["index"].head(8).is_sorted()
        return sampler.endswith("RandomSampler")

    @property
    def _shards(self) -> int | None:
        built = self.worker_fetches["worker_id"].value_counts()["count"].to_numpy()
        has_run_out = self.facts.get("has_spent_workers") or self.of_kind("fetch")["outcome"].eq("exhausted").any()
        if not (self.facts.get("stream") and len(built) and has_run_out):
            return None
        is_uneven = built.max() > 1.3 * built.mean() + self.epochs.height
        return len(built) if is_uneven or len(built) < self.settings["num_workers"] else None

    def untraced_batches(self) -> int:
        return self.delivered["fetch_start"].null_count()

    def explain(self) -> Topics:
        return explain(self)

    @cached_property
    def _own_cpu_a_call(self) -> float:
        """What the loader's own code takes of each call for a batch."""
        of_kind, batches = self.of_kind, max(1, self.delivered.height)
        kinds = ("sampler", "fetch", "receive", "pin", "shutdown", "spawn")
        inner = pl.concat(of_kind(kind).select("lane", "start", "end", "cpu") for kind in kinds).filter(self.is_callers)
        calls = of_kind("prefetch") if of_kind("prefetch").height else of_kind("wait")
        calls = calls.filter(pl.col("weight") > 0)
        inner = inner.filter(Intervals.of(calls).inside(inner) > 0)
        return max(0.0, seconds_in(calls, pl.col("cpu")) - seconds_in(inner, pl.col("cpu"))) / batches

    def own_records(self) -> dict[str, Records]:
        own = self._own_cpu_a_call
        return {
            **self._sampling(),
            "load": Records("loading", work_in(self.fetches, blocked=BLOCKED * (1 - self._gil.waited))),
            "pin": Records("transfer", work_in(self.of_kind("pin"))),
            "loop": Records("overhead", Work(own, max(0.0, self._time_to_take_a_ready_batch() - own))),
            **(self._measured_workers() if self.model.worker_count else self._typical_workers()),
        }

    def _sampling(self) -> dict[str, Records]:
        """A sampler may draw a whole epoch in __iter__, or when it is first asked. A stream has none to speak of."""
        spans, epochs = self.of_kind("sampler"), max(1, self.epochs.height)
        each, starts = work_in(spans.drop_nulls("batch")), work_in(spans.filter(pl.col("batch").is_null()))
        usual = each.with_columns(
            pl.when(pl.col("batch") == 0).then(part.clip(None, part.filter(pl.col("batch") > 0).max())).otherwise(part)
            for part in _PARTS
        )
        first = [(seconds_in(each, part) - seconds_in(usual, part)) / epochs for part in _PARTS]
        start = [seconds_in(starts, part) / epochs for part in _PARTS]
        prepare, draw = (
            np.array(Work() if len(self.generations) == epochs else self._rest_of_iter)[:2] / epochs,
            np.array(first),
        )
        (prepare if self.facts.get("stream") else draw)[:] += start
        return {
            "sampler": Records("sampler", usual),
            "draw": Records("sampler", Work(*draw.tolist())),
            "prepare": Records("setup", Work(*prepare.tolist())),
        }

    @cached_property
    def _rest_of_iter(self) -> Work:
        """In all epochs, what iter() did besides starting workers and drawing batches: making queues and threads."""
        preparing, inner = self.of_kind("prepare"), self.of_kind("spawn", "sampler", "receive")
        inner = inner.filter(Intervals.of(preparing).inside(inner) > 0)
        parts = LENGTH, pl.col("cpu"), pl.col("queued")
        length, cpu, queued = (max(0.0, seconds_in(preparing, part) - seconds_in(inner, part)) for part in parts)
        return Work(cpu, max(0.0, length - cpu - queued))

    @property
    def _sending_state(self) -> tuple[Cut, ...]:
        """Whatever the hand-off takes beyond what is typical for such a batch alone."""
        typical = {kind: sum(work) for kind, work in self._typical_hand_off.items()} | {"loop": _TYPICAL_CALL_S}
        measured = {kind: sum(_mean_work(self.of_kind(kind))) for kind in _TYPICAL} | {"loop": self._own_cpu_a_call}
        shares = {stage: max(0.0, 1 - typical[stage] / max(1e-9, seconds)) for stage, seconds in measured.items()}
        return tuple(Cut(stage, share, share) for stage, share in shares.items())

    @property
    def _typical_hand_off(self) -> dict[str, Work]:
        tensors, size = self._batch["tensors"], self._batch["bytes"]
        amounts = {
            "serialize": np.array([1, tensors, 0 if self._sharing else size]),
            "receive": np.array([1, tensors, size]),
        }
        return {name: Work(*(amounts[name] @ parts).tolist()) for name, parts in _TYPICAL.items()}

    def _typical_workers(self) -> dict[str, Records]:
        passing = {name: Records("transfer", work, True) for name, work in self._typical_hand_off.items()}
        return passing | typical_starts(self)

    def _measured_workers(self) -> dict[str, Records]:
        serializing, receiving = (
            work_in(held_up_by_loading(self, self.of_kind(kind)), blocked=(BLOCKED - pl.col("held_up")).clip(0))
            for kind in ("serialize", "receive")
        )
        # A large message is written only as fast as the loop reads it, so only its CPU time is the worker's own.
        sending = work_in(self.of_kind("send"), blocked=pl.lit(0))
        crowding = max(1.0, self.model.worker_count / len(self.main.cores or range(self.machine.get("cores") or 1)))
        spawn, init = _mean_work(self.of_kind("spawn")), _mean_work(self.of_kind("worker_init"))
        imports = float(self.of_kind("worker").select(pl.col("value").mean()).item() or 0) / 1e9
        wall = seconds_in(self.start_ups) / max(1, self.start_ups.height)
        cpu = min(wall, imports + init.cpu + 0.002)
        start_up = Work(cpu, max(init.blocked, wall - spawn.cpu - cpu * crowding))
        if ready := [
            n
            for worker in self.workers
            for n in worker.notes
            if n["topic"] == "ready" and {"cpu", "queued"} <= n.keys()
        ]:
            cpu, queued = np.mean([(note["cpu"], note["queued"]) for note in ready], axis=0) / 1e9
            forking = seconds_in(self.of_kind("spawn")) / len(ready)
            start_up = Work(cpu, max(init.blocked, wall - forking - cpu - queued))
        if len(self.generations) == self.epochs.height:
            spawn = Work(*np.add(spawn, self._rest_of_iter.times(1 / len(self.workers))).tolist())
        shutdowns = self.of_kind("shutdown").filter(pl.col("outcome") == "done")
        shut_down = seconds_in(shutdowns) / max(1, shutdowns.height) / crowding
        never_stopped = self.model.keeps_workers() and not shut_down
        typical = 0.01 + EXIT_SHARE * imports if never_stopped else 0
        return {
            "serialize": Records("transfer", pl.concat([serializing, sending])),
            "receive": Records("transfer", receiving),
            "spawn": Records("startup", spawn),
            "start-up": Records("startup", start_up),
            "shut-down": Records("startup", Work(typical or shut_down), is_assumed=bool(typical)),
        }

    def _time_to_take_a_ready_batch(self) -> float:
        """Apart from receiving it and drawing the next. It includes handing the GIL to the index queues' threads."""
        if self.is_attached:  # When each batch was ready is only an estimate there, so any wait could pass for this.
            return 0.0
        ready = self.delivered.filter(pl.col("serialize_end") < pl.col("wait_start"))
        ready = ready.select("epoch", "batch").join(self.of_kind("wait").drop_nulls("cpu"), on=["epoch", "batch"])
        if ready.height < max(1, self.delivered.height / 4) or self.of_kind("prefetch").height:
            return 0.0
        inner = self.of_kind("receive", "sampler", "pin")
        own = LENGTH - pl.col("queued").fill_null(0) - Intervals.of(inner).inside(ready)
        return float(ready.select(own.median()).item()) / 1e9

    @property
    def _time_between_fetches(self) -> float:
        previous_end = pl.col("fetch_end").shift().over("epoch", "worker_id")
        batches = self.delivered.sort("fetch_start").with_columns(previous_end=previous_end)
        gaps = batches.filter(pl.col("dispatch_end") < pl.col("previous_end")).select(
            pl.col("fetch_start") - pl.col("previous_end")
        )
        # If a worker was behind only once or twice, that was after a stall, which says nothing of the usual.
        return float(np.percentile(gaps.to_numpy(), 25)) / 1e9 if gaps.height >= 4 else _TYPICAL_BETWEEN_S


def _mean_work(spans: pl.DataFrame) -> Work:
    cpu, blocked = spans.drop_nulls("cpu").select(pl.col("cpu").mean(), BLOCKED.mean().alias("blocked")).row(0)
    return Work((cpu or 0) / 1e9, (blocked or 0) / 1e9)
