"""One loader's part of a run, and what is measured of it in the same way for every library."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from looptrace.profile.evidence import Gap, Time
from looptrace.profile.graph import Work
from looptrace.profile.model import LoaderModel
from looptrace.profile.streams import StreamStage
from looptrace.read.batches import HOLDS_THE_LOOP
from looptrace.read.columns import compacted
from looptrace.read.dialect import Dialect
from looptrace.read.inside import time_inside
from looptrace.read.intervals import Intervals
from looptrace.read.streams import stream_totals, with_threads_work
from looptrace.read.tables import Capture, Loader, Process
from looptrace.reduce.first_use import split_off_first_use
from looptrace.reduce.gauges import Gauges
from looptrace.reduce.passes import find_passes
from looptrace.reduce.read_ahead import batches_held_back
from looptrace.reduce.stream_ends import split_off_stream_ends
from looptrace.reduce.sums import BLOCKED, LENGTH, Records, share_of, work_in

_DEEPEST_RELAY = 64  # an unbounded queue is simulated as this deep
_FIRST_STEPS = 3  # in which a model may still be compiling
_EVALUATION = re.compile(r"(?:^|[^a-zA-Z]|(?=[A-Z]))(?i:val|valid|validation|eval|evaluation|test)(?![a-z])")

Topics = Iterator[tuple[str, str]]


class LoaderTrace(Dialect):
    """Each library's `reader.py` has a subclass named `Reader`, which overrides the methods down to `of_kind`.

    Of a long run it sees only some stretches. Its figures are for those, unless their names say "whole".
    """

    essential_probes: ClassVar[set[str]] = set()
    """As `probe-failed` notes name them. Without any of these, nothing is concluded of the loader."""

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        own = pl.col("loader") == loader.id
        self.capture, self.record, self.run_stacks = capture, loader, run_stacks
        self.id, self.name, self.rank = loader.id, loader.name, loader.rank
        self.settings, self.facts = loader.settings, loader.facts
        self.is_attached = capture.job.watching is not None
        """Its spans were estimated from outside. Their sums can be trusted, but not their exact order."""
        self.joined_at: int | None = loader.facts.get("joined_at")
        """If its first epoch was already under way, the number of the first batch that was seen."""
        self.epochs, self.batches = capture.epochs.filter(own), capture.batches.filter(own)
        self.main, self.workers = capture.processes[loader.process], capture.workers_of(loader)
        # Only a stream's batch from a worker that could not be reached has no size.
        size = pl.col("size").fill_null(loader.settings.get("batch_size") or 1)
        self.delivered = self.batches.filter("delivered").with_columns(size)
        if not self.delivered["wait_end"].is_sorted():
            self.delivered = self.delivered.sort("wait_end")
        self.others: list[LoaderTrace] = []
        """The rank's other loaders."""
        self.stage_names: dict[int, str] = {}
        """By `source`, where several stages load."""
        self._no_spans = capture.spans.clear()
        rows = capture.spans.select("span", "kind", "loader").filter(own).partition_by("kind", as_dict=True)
        self._kinds = {kind: compacted(capture.spans[part["span"]]) for (kind,), part in rows.items()}
        self.stream = stream_totals(capture, loader)
        if "fetch" in self._kinds:
            self._kinds["fetch"] = with_threads_work(self._kinds["fetch"], self.stream)

    def measure_model(self) -> LoaderModel:
        """The library's `Model`, with its fields measured."""
        return LoaderModel(settings=self.settings)

    def own_records(self) -> dict[str, Records]:
        """For each stage that the model may have, and for those of `graph.ONCE` that the loader has."""
        return {"load": Records("loading", work_in(self.fetches))}

    def untraced_batches(self) -> int:
        """How many of those delivered have no record of being loaded."""
        return self.delivered.height if self.of_kind("fetch").is_empty() else 0

    def why_unseen(self) -> Gap | None:
        """If its library can tell why its loading was not recorded. Only its counts, rate and wait are then given."""
        return None

    def pipeline_stages(self) -> list[StreamStage]:
        """For a loader whose work the user built out of stages, and whose reader times those itself."""
        return []

    def explain(self) -> Topics:
        """How this loader works, from measurement."""
        yield from ()

    def details(self) -> dict[str, Any]:
        """The library's own fields in summary.json."""
        return {}

    def notes(self) -> list[str]:
        """What a reader must know about how much of this loader was seen."""
        return []

    def operator_threads(self) -> pl.DataFrame:
        """The lanes of the threads that share the operators' work, with `in_pool` for those that do nothing else."""
        return self.capture.lanes.clear().with_columns(in_pool=True)

    def is_covered_by(self, other: "LoaderTrace") -> bool:
        """Whether it only passes on the other's batches, and so is not worth showing."""
        return False

    @property
    def shuffles(self) -> bool:
        """Whether its sampler is of a kind that draws a new order for each epoch."""
        return False

    @property
    def gil_waited(self) -> float:
        """Where its workers are threads, the share of their time off the CPU that was spent waiting for the GIL."""
        return 0.0

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        return self.fetches.drop_nulls("worker_id")

    def other_loading(self) -> Iterator[tuple[str, int, pl.DataFrame]]:
        """Loading that is not the workers': a name for it, its number of threads, and its fetches."""
        what = "source" if self.model.has_role("source") else "loading"
        place = "in a thread" if self.model.prefetched else "in the loop"
        yield f"{what}, {place}", 1, self.fetches.filter(pl.col("worker_id").is_null())

    @cached_property
    def collecting(self) -> Intervals:
        """When the caller waits for whichever workers are loading, and not for one in particular."""
        return Intervals.of(self.of_kind("collect"))

    def of_kind(self, *kinds: str) -> pl.DataFrame:
        parts = [self._kinds[kind] for kind in kinds if kind in self._kinds] or [self._no_spans]
        return parts[0] if len(parts) == 1 else pl.concat(parts).sort("span")

    @cached_property
    def model(self) -> LoaderModel:
        model = self.measure_model()
        if "put" in self._kinds:
            model.prefetched = int(np.clip(self.of_kind("put")["value"].to_numpy().max(), 1, _DEEPEST_RELAY))
        return model

    @cached_property
    def records(self) -> dict[str, Records]:
        relays = self.of_kind("relay")
        # A thread that another loader feeds is blocked on that loader, which is simulated too.
        is_fed = any(note["topic"] == "feeds" and note["into"] == self.record.key for note in self.main.notes)
        blocked = (BLOCKED - Intervals.of(self.of_kind("put")).inside(relays)) * (not is_fed)
        relaying = work_in(relays, blocked=blocked) if relays.height else Work()
        return {**self.own_records(), "relay": Records("overhead", relaying)}

    @cached_property
    def loads_alone(self) -> bool:
        """Whether a process that loads does nothing else meanwhile, so that its other threads are the sample's."""
        return bool(self.workers) or all(stage.runs_on == "caller" for stage in self.model.graph)

    @property
    def is_evaluation(self) -> bool:
        named = f"{self.facts.get('purpose') or ''} {self.facts['title']}"
        return self.facts.get("purpose") != "train" and bool(self.facts.get("no_grad") or _EVALUATION.search(named))

    @cached_property
    def dispatched(self) -> pl.DataFrame:
        """The delivered batches in the order in which they were asked for, as `_with_turns` describes them."""
        return self._with_turns(self.delivered.select("epoch", "batch", "size", "worker_id").sort("epoch", "batch"))

    def _with_turns(self, batches: pl.DataFrame) -> pl.DataFrame:
        """Adds each one's `turn` in its epoch, and the number of `batches` in that."""
        turn = pl.int_range(pl.len()).over("epoch") if self.capture.stretches.is_everything else pl.col("batch")
        count = pl.col("epoch").replace_strict(self.epochs["epoch"], self.epochs["batches"], default=0)
        return batches.with_columns(turn=turn.cast(pl.Int64), batches=count.cast(pl.Int64))

    @cached_property
    def is_in_a_begun_epoch(self) -> pl.Expr:
        """Whether a span's epoch has its start among the stretches that were read."""
        if self.joined_at is not None:
            return pl.col("epoch") > 0
        if self.capture.stretches.is_everything:
            return pl.lit(True)
        return pl.col("epoch").is_in(self.dispatched.filter(turn=0)["epoch"].to_list())

    @cached_property
    def samples(self) -> int:
        return int(self.delivered["size"].sum())

    @cached_property
    def lane(self) -> int | None:
        """The loop's thread."""
        lanes = self.of_kind("wait")["lane"].to_numpy()
        return int(np.bincount(lanes).argmax()) if len(lanes) else None

    @cached_property
    def is_callers(self) -> pl.Expr:
        """Whether a span is on a thread that calls the library."""
        return pl.col("lane").is_in(self.of_kind("wait", "prefetch")["lane"].unique().to_list())

    @cached_property
    def beside(self) -> list["LoaderTrace"]:
        """The other loaders that its loop used during its epochs."""
        first, last = self.in_epochs.extent
        near = (
            other for other in self.others if other.in_epochs.extent[0] < last and other.in_epochs.extent[1] > first
        )
        return [other for other in near if other.lane == self.lane and (other.in_epochs & self.in_epochs).seconds]

    @cached_property
    def whole_passes(self) -> Intervals:
        """The loop's time that belongs to this loader."""
        parts = (each.delivered.select("loader", start="wait_start", end="wait_end") for each in (self, *self.beside))
        deliveries, others = pl.concat(parts).sort("end"), [other.in_epochs for other in self.beside]
        passes = find_passes(self.epochs, self.id, deliveries, others, self.capture.stretches)
        return passes - self.held - Intervals.between(self.main.checking)

    @cached_property
    def passes(self) -> Intervals:
        return self.whole_passes & self.capture.stretches.intervals

    @cached_property
    def scale(self) -> float:
        """What makes the stretches' weights add up to the loader's whole time."""
        return (
            self.whole_passes.seconds / estimate if (estimate := self.capture.stretches.seconds(self.passes)) else 1.0
        )

    def whole_seconds(self, time: Intervals) -> float:
        """How much time in the whole run these intervals stand for."""
        return self.capture.stretches.seconds(time) * self.scale

    def whole_time(self, spans: pl.DataFrame, is_weighted: bool = True) -> Time:
        """Sums over spans, for the whole run. Those of a worker or an epoch were all read, and need no weight."""
        if spans.is_empty():
            return Time()
        parts = LENGTH, pl.col("cpu"), pl.col("queued"), BLOCKED, pl.max_horizontal("cpu", "process_cpu")
        weight = pl.col("weight") if is_weighted else pl.lit(1.0)
        sums = {str(place): (part * weight).sum() / 1e9 for place, part in enumerate(parts)}
        return Time(*spans.select(weight.sum() if is_weighted else pl.len(), **sums).row(0))

    @cached_property
    def held(self) -> Intervals:
        """When --stop-after kept its loop still. Where a thread prefetches, the loop first uses up what is ready."""
        ends = {note["start"]: note["end"] for note in self.main.notes if note["topic"] == "held"}
        shift, got = self.main.shift, self.delivered["wait_end"].to_numpy()
        holds = ((start + shift, end + shift if end else self.main.end) for start, end in ends.items())
        return Intervals.between([(int(got[got < end].max(initial=start)), end) for start, end in holds])

    @cached_property
    def in_epochs(self) -> Intervals:
        return Intervals.of(self.epochs)

    @cached_property
    def seconds(self) -> float:
        return self.passes.seconds

    @cached_property
    def whole_calls(self) -> pl.DataFrame:
        """The spans in which this loader held the loop. Dropping an iterator stops its workers there and then."""
        calls, stops = self.of_kind(*HOLDS_THE_LOOP), self.of_kind("shutdown")
        stops = stops.filter(pl.col("lane").eq_missing(self.lane), Intervals.of(calls).inside(stops) == 0)
        return pl.concat([calls, stops]).sort("start")

    @cached_property
    def calls(self) -> pl.DataFrame:
        return self.whole_calls.filter(pl.col("weight") > 0)

    @cached_property
    def waiting(self) -> Intervals:
        return Intervals.of(self.calls) & self.passes

    @cached_property
    def _rounds(self) -> pl.DataFrame:
        """Batches, with `is_early` for each epoch's first round, which the workers finish at about the same time."""
        last_queue = next((stage.buffer for stage in reversed(self.model.graph) if stage.buffer), 1)
        size = self.model.worker_count if self.model.deals_batches else last_queue
        is_early = pl.col("turn") < pl.when(pl.col("batches") >= 3 * size).then(size).otherwise(1)
        is_early &= pl.col("epoch") > 0 if self.joined_at is not None else True
        return self._with_turns(self.delivered).with_columns(is_early=is_early)

    @cached_property
    def warm_up(self) -> Intervals:
        """What a longer job would not pay again: the first round of batches, and first steps that stand out."""
        if self.delivered.is_empty() or self.epochs.is_empty():
            return self.passes
        if self.joined_at is not None:
            return Intervals.between([])
        step = pl.col("step_end") - pl.col("step_start")
        is_compiling = (pl.int_range(pl.len()) < _FIRST_STEPS) & (step > 5 * step.median() + 5e7)
        in_first_round = pl.col("is_early") & (pl.col("epoch") == pl.col("epoch").first())
        ends = pl.col("wait_end").filter(in_first_round).max(), pl.col("step_end").filter(is_compiling).max()
        return Intervals.between([(self.epochs["start"][0], self._rounds.select(pl.max_horizontal(ends)).item())])

    @cached_property
    def recurring(self) -> Intervals:
        """The time by which the loader is judged. An only epoch's start counts if it is long and would recur."""
        would_restart = self.epochs["exhausted"].to_list() == [True] and any(
            s.restarts_each_epoch for s in self.model.graph
        )
        starting = (self.waiting & self.warm_up) - Intervals.of(self.first_uses)
        is_long = would_restart and starting.seconds > self.whole_passes.seconds / 2
        later = self.passes - self.warm_up
        if self.epochs.height == 1:
            later -= Intervals.of(self.of_kind("shutdown"))
        return self.passes if is_long or not later.seconds else later

    @cached_property
    def steady(self) -> Intervals:
        """Each epoch from the end of its first round to its last batch."""
        stretches = self._rounds.group_by("epoch").agg(
            start=pl.col("wait_end").filter("is_early").last().fill_null(pl.col("wait_start").first()),
            end=pl.col("wait_end").last(),
        )
        return (Intervals.of(stretches) & self.passes) - self.warm_up

    @cached_property
    def working_time(self) -> Intervals:
        """Where to judge how busy things were: the steady state, unless there was hardly any."""
        return self.steady if self.steady.seconds > 0.25 * self.waiting.seconds else self.passes

    @cached_property
    def whole_fetches(self) -> pl.DataFrame:
        """The finished calls that loaded data, in workers or in the loop's thread.

        Those that --detail slowed are left out, unless there are no others.
        """
        finished = self.of_kind("fetch").filter(pl.col("outcome") == "done")
        undisturbed = finished.filter(~pl.col("detailed").fill_null(False))
        return undisturbed if undisturbed.height else finished

    @cached_property
    def _split_at_the_end(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        exhausted = self.of_kind("fetch").filter(outcome="exhausted") if self.facts.get("stream") else self._no_spans
        return split_off_stream_ends(self.whole_fetches, exhausted)

    @cached_property
    def _split_fetches(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        whole = self._split_at_the_end[0]  # Filling a buffer is no extra work: the last batches cost that much less.
        return (whole, whole.clear()) if self.read_ahead else split_off_first_use(whole, self.is_in_a_begun_epoch)

    @property
    def fetches(self) -> pl.DataFrame:
        """Less their `first_uses` and `stream_ends`."""
        return self._split_fetches[0]

    @property
    def first_uses(self) -> pl.DataFrame:
        """What each process did only once, at the start of its first fetch."""
        return self._split_fetches[1]

    @property
    def stream_ends(self) -> pl.DataFrame:
        """What each process did once in each epoch, as its part of the stream ran out."""
        return self._split_at_the_end[1]

    @cached_property
    def _unusual_fetches(self) -> list[int]:
        return [*self.first_uses["span"], *self.stream_ends["span"]]

    @cached_property
    def stacks(self) -> pl.DataFrame:
        """Those sampled while a thread worked for this loader, or was in a step that this loader fed."""
        stacks = self.run_stacks().filter(~pl.col("span").is_in(self._unusual_fetches))
        in_a_step = (pl.col("stage") == "step") & pl.col("loader").is_in([other.id for other in self.beside])
        return stacks.filter((pl.col("loader") == self.id) | (in_a_step & pl.Series(self.passes.holds(stacks["time"]))))

    @cached_property
    def read_ahead(self) -> float:
        """For a stream that fills a buffer before it yields: how many batches' worth each worker holds back."""
        if not self.facts.get("stream"):
            return 0.0
        held = [seen.get("held", 0) for process in self.workers or [self.main] for seen in self.snapshots(process)]
        most_held = max(held, default=0) / max(1, self.settings.get("batch_size") or 1)
        return batches_held_back(self._split_at_the_end[0].filter(self.is_in_a_begun_epoch), most_held)

    @cached_property
    def collate_share(self) -> float:
        return share_of(self.fetches, pl.col("end") - pl.col("collate_start"))

    @cached_property
    def transform_shares(self) -> dict[str, float]:
        """Of a sample's time, costliest first. What is in no transform is under "loading"."""
        if "transform" not in self._kinds:
            return {}
        inside = time_inside(self.capture, self.record, "transform", self._unusual_fetches)
        return dict(inside.select("name", "share").iter_rows())

    @cached_property
    def operator_shares(self) -> dict[str, float]:
        """Of the time that operators ran, largest first."""
        if (runs := self.of_kind("operator", "operator_setup").drop_nulls("name")).is_empty():
            return {}
        shares = runs.group_by("name").agg(share=LENGTH.sum()).with_columns(pl.col("share") / pl.col("share").sum())
        return dict(shares.drop_nans().sort("share", "name", descending=True).iter_rows())

    @cached_property
    def timed_samples(self) -> pl.DataFrame:
        """Finished samples that have their own times, with their fetch's worker_id, epoch and batch.

        They stop where the budget began to thin them, since the gaps after that would look like idleness.
        """
        samples = self.loaded_samples.filter(~pl.col("unfinished"), pl.col("start").is_not_null())
        samples = samples.filter(~pl.col("fetch").is_in(self._unusual_fetches))
        if (thinned_at := self.capture.budget.thinned_at) is not None:
            samples = samples.filter(pl.col("start") < thinned_at)
        return samples

    @cached_property
    def loaded_samples(self) -> pl.DataFrame:
        samples = self.capture.samples.filter(pl.col("fetch").is_in(self.fetches["span"].implode()))
        place = self.capture.spans.select("worker_id", "epoch", "batch")
        return samples.select("fetch", "start", "end", "index", "unfinished").hstack(place[samples["fetch"]])

    def seconds_per_sample(self, fetches: pl.DataFrame) -> float | None:
        """By the sizes of the batches that they went into, since one item of a dataset may be many rows."""
        if fetches.is_empty():
            return None
        sizes = self.batches.select("epoch", "batch", "size").join(
            fetches.select("epoch", "batch"), on=["epoch", "batch"], how="semi"
        )["size"]
        samples = sizes.fill_null(self.settings.get("batch_size") or 1).sum()
        return float(fetches.select(LENGTH.sum()).item() / samples / 1e9) if samples else None

    @property
    def machine(self) -> dict[str, Any]:
        """As the launcher on this loader's host described it. Empty if there was none."""
        return self.capture.launches[self.main.launch].machine

    @cached_property
    def lanes(self) -> pl.DataFrame:
        """Its own threads. Their CPU time was sampled over the whole run, so it is cut to the share that was read."""
        share = self.delivered.height / max(1, self.epochs["batches"].sum()) or 1
        return self.capture.lanes.filter(loader=self.id).with_columns(pl.col("cpu", "queued") * share)

    @cached_property
    def generations(self) -> list[list[Process]]:
        """Workers, grouped by the epoch that started them."""
        epochs = sorted({worker.epoch or 0 for worker in self.workers})
        groups: dict[int, list[Process]] = {epoch: [] for epoch in epochs}
        for worker in self.workers:
            groups[worker.epoch or 0].append(worker)
        return list(groups.values())

    @cached_property
    def start_ups(self) -> pl.DataFrame:
        """A row a worker: process, worker_id, epoch, and from `start` (its parent's call) to `end` (ready)."""
        spawns = self.of_kind("spawn").select("worker_id", "epoch", "start", pickled="value")
        readiness = [(w.id, w.worker_id, w.epoch, w.ready or w.end) for w in self.workers]
        schema = {"process": pl.Int32, "worker_id": pl.Int32, "epoch": pl.Int32, "end": pl.Int64}
        return spawns.join(pl.DataFrame(readiness, schema, orient="row"), on=["worker_id", "epoch"]).sort("start")

    @cached_property
    def gauges(self) -> Gauges:
        return Gauges(self.capture, self.main, self.workers)

    def disk_bytes(self, during: Intervals) -> float:
        return sum(self.gauges.growth("disk_read", process.id, during) or 0 for process in self.workers or [self.main])

    def noted(self, topic: str) -> list[dict[str, Any]]:
        """The main process's notes about this loader."""
        return [note for note in self.main.notes if note["topic"] == topic and note.get("loader") == self.record.key]

    def snapshots(self, process: Process) -> list[dict[str, Any]]:
        """What the probe saw of this loader's dataset in a process, in order."""
        if process is self.main:
            return self.noted("dataset")
        return [note for note in process.notes if note["topic"] == "dataset" and "loader" not in note]
