"""What TensorFlow's own part of each stage cost. That is known only in sums, which are made into spans here."""

from functools import cached_property

import numpy as np
import polars as pl

from looptrace.libraries.tensorflow.rates import Rates, Written
from looptrace.profile.workload import Array
from looptrace.reduce.sums import LENGTH
from looptrace.reduce.trace import LoaderTrace

_WAITS_ENOUGH = 0.05  # of its time, for the waits to show what loading does
_MOST_SPANS_A_BATCH = 16


class NativeCosts:
    def __init__(
        self, loader: LoaderTrace, callbacks: pl.DataFrame, stages: list[Written], rates: Rates, widths: list[int]
    ) -> None:
        """`callbacks` are the spans of the stages' calls into Python, and `widths` their numbers of threads."""
        self._loader, self._stages, self._rates, self._widths = loader, stages, rates, widths
        batches = loader.delivered
        self._callbacks = callbacks.join(batches, on=["epoch", "batch"], how="semi")
        self._waited = float((batches["wait_end"] - batches["wait_start"]).sum())
        ends = pl.col("wait_end").max() - pl.col("wait_start").min()
        self._elapsed = max(1.0, float(batches.group_by("epoch").agg(ends)["wait_end"].sum()))
        self._sizes: Array = batches.select(pl.col("size") / pl.col("size").max()).to_series().to_numpy()
        self.fullness = float(self._sizes.mean()) if batches.height else 1.0
        """Of the average batch, against the largest."""

    def owner(self, stage: int) -> int:
        """The stage whose time holds this one's: itself, or a later one that TensorFlow merged it into."""
        later = next((number for number, each in enumerate(self._stages) if stage in each.inputs), None)
        return stage if later is None or self._rates.was_seen(stage) else self.owner(later)

    def _in_python(self, stages: list[int]) -> float:
        return float(self._callbacks.filter(pl.col("source").is_in(stages)).select(LENGTH.sum()).item() or 0)

    @cached_property
    def lump(self) -> int | None:
        """Without the autotuner's times, one stage is charged for them all."""
        return None if self._rates.has_times else int(np.argmax(self._widths)) * (max(self._widths) > 1)

    @cached_property
    def nanoseconds(self) -> list[Array]:
        """For each stage and each delivered batch."""
        numbers = range(len(self._stages))
        if self.lump is not None:
            each = self._lumped() / max(1e-9, self._sizes.sum()) * self._sizes
            return [each * (number == self.lump) for number in numbers]
        found = []
        for number in numbers:
            whole = self._rates.nanoseconds(number) * self._sizes
            # A shuffle that has used its input up no longer has that input's time.
            own = [each for each in numbers if self.owner(each) == number and self._holds_its_inputs(number, each)]
            found.append(whole * max(0.0, 1 - self._in_python(own) / max(1.0, whole.sum())))
        return found

    def _holds_its_inputs(self, owner: int, stage: int) -> bool:
        return owner == stage or self._stages[owner].name != "shuffle"

    def _lumped(self) -> float:
        """A pipeline that works ahead, and still keeps its loop waiting, never rests."""
        works_ahead = any(self._widths) or any(stage.name == "prefetch" for stage in self._stages)
        busy = self._elapsed if works_ahead and self._waited > _WAITS_ENOUGH * self._elapsed else self._waited
        return max(0.0, busy * max(1, *self._widths) - self._in_python(list(range(len(self._stages)))))

    @cached_property
    def cores_in_waits(self) -> float | None:
        """How many the process used while its loop waited, when all that it ran was loading."""
        rates, loader = self._rates, self._loader
        if self._waited < _WAITS_ENOUGH * self._elapsed:
            return None
        if rates.waited:
            return float(rates.cpu_in_waits / rates.waited)
        return (loader.gauges.growth("cpu", loader.main.id, loader.passes) or 0) / self._elapsed

    @cached_property
    def _shares(self) -> tuple[float, float]:
        """Of that time: on a core, and waiting for one. The autotuner times by the wall clock."""
        native = sum(float(each.sum()) for each in self.nanoseconds)
        if self.cores_in_waits is None or not native:
            return 1.0, 0.0
        loading = native + self._in_python(list(range(len(self._stages))))
        cpu = loading * self.cores_in_waits / max(1.0, loading / self._elapsed) - float(self._callbacks["cpu"].sum())
        running = float(np.clip(cpu / native, 0, 1))
        threads = self._loader.capture.lanes.filter(pl.col("role") != "loop", process=self._loader.main.id)
        crowding = float(threads["queued"].sum()) / max(1.0, float(threads["cpu"].sum()))
        return running, min(1 - running, running * crowding)

    def spans(self, like: pl.DataFrame, first_number: int) -> pl.DataFrame:
        """Fetches with the columns of `like`, and no lane. Each thread's part of a batch ends as the batch is due."""
        batches, (running, queued), parts = self._loader.delivered, self._shares, [like.clear()]
        for number, amounts in enumerate(self.nanoseconds):
            threads = min(max(1, self._widths[number]), _MOST_SPANS_A_BATCH)
            lengths = (amounts / threads).astype(np.int64)
            so_far = np.cumsum(lengths)
            ends = np.minimum.accumulate((batches["wait_end"].to_numpy() - so_far)[::-1])[::-1] + so_far
            own = batches.select("loader", "epoch", "batch", "weight", count="size", start=ends - lengths, end=ends)
            own = own.filter(LENGTH > 0).with_columns(
                kind=pl.lit("fetch"),
                outcome=pl.lit("done"),
                source=number,
                process=self._loader.main.id,
                cpu=LENGTH * running,
                queued=LENGTH * queued,
            )
            ids: list[int | None] = [*range(threads)] if self._widths[number] else [None]
            parts += (own.with_columns(worker_id=pl.lit(each, pl.Int32)) for each in ids)
        cast = (part.cast({name: like.schema[name] for name in part.columns}) for part in parts)
        return pl.concat(cast, how="diagonal").with_columns(
            span=(pl.int_range(pl.len()) + first_number).cast(like.schema["span"])
        )
