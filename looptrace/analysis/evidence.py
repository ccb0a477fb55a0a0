"""One loader's part of a run, with the measurements that most of the analysis starts from."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis.intervals import Intervals, charge
from looptrace.model import Capture, Loader, Process
from looptrace.model.batches import HOLDS_THE_LOOP

LENGTH = pl.col("end") - pl.col("start")
BLOCKED = LENGTH - pl.col("cpu") - pl.col("queued").fill_null(0)


def prefetch_factor(settings: dict[str, Any]) -> int:
    """A DataLoader with no workers has none, and gets torch's default once it is given some."""
    return int(settings.get("prefetch_factor") or 2)


class Evidence:
    def __init__(self, capture: Capture, loader: Loader) -> None:
        own = pl.col("loader") == loader.id
        self.capture = capture
        self.loader = loader
        self.settings = loader.settings
        self.is_dali = loader.kind == "dali"
        self.spans = capture.spans.filter(own)
        self.epochs = capture.epochs.filter(own)
        self.workers = capture.workers_of(loader)
        self.main = capture.processes[loader.process]
        # Only a stream's batch from a worker that we could not reach has no size.
        size = pl.col("size").fill_null(loader.settings.get("batch_size") or 1)
        self.delivered = capture.batches.filter(own, "delivered").with_columns(size).sort("wait_end")
        self._kinds = {kind: spans for (kind,), spans in self.spans.partition_by("kind", as_dict=True).items()}

    def of_kind(self, *kinds: str) -> pl.DataFrame:
        parts = [self._kinds[kind] for kind in kinds if kind in self._kinds]
        return parts[0] if len(parts) == 1 else pl.concat([self.spans.clear(), *parts]).sort("span")

    @property
    def worker_setting(self) -> str:
        return "py_num_workers" if self.is_dali else "num_workers"

    @cached_property
    def worker_count(self) -> int:
        """How many workers were asked for and had a source to serve."""
        has_work = not self.is_dali or any(source["parallel"] for source in self.loader.sources)
        return int(self.settings[self.worker_setting] or 0) if has_work else 0

    @cached_property
    def samples(self) -> int:
        return int(self.delivered["size"].sum())

    @cached_property
    def in_epochs(self) -> Intervals:
        return Intervals.of(self.epochs)

    @cached_property
    def seconds(self) -> float:
        return self.in_epochs.seconds

    @cached_property
    def rate(self) -> float | None:
        return self.samples / self.seconds if self.seconds else None

    @cached_property
    def waiting(self) -> Intervals:
        """The time, inside epochs, that the loop spent in calls to this loader."""
        return Intervals.of(self.of_kind(*HOLDS_THE_LOOP)) & self.in_epochs

    @property
    def wait_fraction(self) -> float | None:
        return self.waiting.seconds / self.seconds if self.seconds else None

    @cached_property
    def _steady_stretches(self) -> pl.DataFrame:
        """Each epoch after its first round of batches, which the workers finish at about the same time."""
        turn, batches = pl.int_range(pl.len()).over("epoch"), pl.len().over("epoch")
        first_round = max(1, self.worker_count if not self.is_dali else self.settings["prefetch_queue_depth"])
        last_of_warm_up = pl.when(batches >= 3 * first_round).then(first_round - 1).otherwise(0)
        return (
            self.delivered.filter(turn >= last_of_warm_up)
            .group_by("epoch")
            .agg(start=pl.col("wait_end").first(), end=pl.col("wait_end").last(), samples=pl.col("size").slice(1).sum())
        )

    @cached_property
    def steady(self) -> Intervals:
        return Intervals.of(self._steady_stretches)

    @cached_property
    def steady_rate(self) -> float | None:
        return float(self._steady_stretches["samples"].sum()) / self.steady.seconds if self.steady.seconds else None

    @cached_property
    def working_time(self) -> Intervals:
        """Where to judge how busy things were: the steady state, unless there was hardly any."""
        return self.steady if self.steady.seconds > 0.25 * self.waiting.seconds else self.in_epochs

    @cached_property
    def fetches(self) -> pl.DataFrame:
        """The finished calls that loaded data, in workers or in the loop's thread.

        Those that --detail slowed are left out, unless there are no others.
        """
        finished = self.of_kind("fetch").filter(pl.col("outcome") == "done")
        undisturbed = finished.filter(~pl.col("detailed").fill_null(False))
        return undisturbed if undisturbed.height else finished

    @cached_property
    def fetches_in_detail(self) -> int:
        return int(self.of_kind("fetch")["detailed"].sum())

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        """Those of the loader's own workers, which leaves out a DALI source that is not parallel."""
        return self.fetches.filter(pl.col("process") != self.main.id)

    @cached_property
    def timed_samples(self) -> pl.DataFrame:
        """Finished samples that have their own times, with their fetch's worker_id, epoch and batch.

        They stop where the budget began to thin them, since the gaps after that would look like idleness.
        """
        place = self.capture.spans.select("worker_id", "epoch", "batch")
        samples = self.capture.samples.filter(~pl.col("unfinished"), pl.col("start").is_not_null())
        samples = samples.filter(pl.col("fetch").is_in(self.fetches["span"].implode()))
        if (thinned_at := self.capture.budget.thinned_at) is not None:
            samples = samples.filter(pl.col("start") < thinned_at)
        return samples.select("fetch", "start", "end", "index").hstack(place[samples["fetch"]])

    def seconds_per_sample(self, fetches: pl.DataFrame) -> float | None:
        """By the sizes of the batches that they went into, since one item of a dataset may be many rows."""
        batches = self.capture.batches.filter(pl.col("loader") == self.loader.id)
        sizes = batches.join(fetches, on=["epoch", "batch"], how="semi")["size"]
        samples = sizes.fill_null(self.settings.get("batch_size") or 1).sum()
        return float(fetches.select(LENGTH.sum()).item() / samples / 1e9) if samples else None

    @property
    def machine(self) -> dict[str, Any]:
        """As the launcher on this loader's host described it. Empty if there was none."""
        launches = self.capture.launches
        return dict(launches[self.main.launch].get("machine") or {}) if launches else {}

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
    def warm_ups(self) -> pl.DataFrame:
        """Where workers open things lazily: their first fetches, cut to what each took beyond the usual."""
        fetches, is_first = self.worker_fetches, pl.col("process").is_first_distinct()
        firsts, usual = fetches.filter(is_first), fetches.filter(~is_first).select(LENGTH.median()).item()
        if self.is_dali or not usual or firsts.select(LENGTH.quantile(0.25, "lower")).item() < 3 * usual:
            return fetches.clear()
        return firsts.with_columns(end=pl.col("end") - int(usual)).filter(LENGTH > 0)

    def readings(self, gauge: str, process: int | None) -> pl.DataFrame:
        return self._readings.get((gauge, process), self.capture.readings.clear())

    @cached_property
    def _readings(self) -> dict[tuple[Any, ...], pl.DataFrame]:
        processes = [self.main.id, *(worker.id for worker in self.workers)]
        is_our_machine = pl.col("process").is_null() & (pl.col("launch") == self.main.launch)
        ours = self.capture.readings.filter(pl.col("process").is_in(processes) | is_our_machine)
        return ours.partition_by("gauge", "process", as_dict=True)

    def growth(self, gauge: str, process: int | None, during: Intervals) -> float | None:
        """How much a running total rose in the given time, interpolating between the launcher's visits."""
        readings = self.readings(gauge, process)
        visits = self.readings("threads", process) if process is not None else readings
        if readings.is_empty() or visits.height < 2:
            return None
        times = visits["time"].to_numpy()
        latest = np.maximum(np.searchsorted(readings["time"].to_numpy(), times, "right") - 1, 0)
        totals = readings["value"].to_numpy()[latest]
        return float((np.interp(during.end, times, totals) - np.interp(during.start, times, totals)).sum())

    def looks(self, process: Process) -> list[dict[str, Any]]:
        """What the probe saw of this loader's dataset in a process, in order."""
        notes = (note for note in process.notes if note["topic"] == "dataset")
        if process is not self.main:
            return [note for note in notes if "loader" not in note]
        return [note for note in notes if note.get("loader") == self.loader.key]

    @cached_property
    def uses_gpu(self) -> bool:
        on_device = self.of_kind("operator")["stage"].is_in(["mixed", "gpu"]).any()
        return bool(on_device) or any(note.get("uses_cuda") for note in self.main.notes)

    @cached_property
    def gpu_busy(self) -> float | None:
        """The busiest GPU's utilisation over the working time. Which GPU is this loop's is not known."""
        time, shares = self.working_time, []
        for readings in self.readings("gpu_busy", None).partition_by("name") if self.uses_gpu and time.seconds else ():
            levels = readings.select("value", start="time", end=pl.col("time").shift(-1, fill_value=self.capture.end))
            busy = charge(time, [Intervals.of(levels, {"busy": pl.col("value") / 100})])
            shares.append(busy.get("busy", 0.0) / time.seconds)
        return max(shares, default=None)
