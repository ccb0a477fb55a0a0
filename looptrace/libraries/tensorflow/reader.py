"""Measures a tf.data pipeline."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar

import msgspec
import polars as pl

from looptrace import words
from looptrace.libraries.tensorflow import NUM_PARALLEL_CALLS, PREFETCH
from looptrace.libraries.tensorflow.callbacks import place_callbacks
from looptrace.libraries.tensorflow.costs import NativeCosts
from looptrace.libraries.tensorflow.model import Link, Model, stage_names
from looptrace.libraries.tensorflow.rates import READING, SOURCE, Rates, Written
from looptrace.libraries.tensorflow.shares import costliest_callback_line, stage_shares
from looptrace.profile.evidence import Gap
from looptrace.profile.graph import Work
from looptrace.profile.streams import StreamStage
from looptrace.read.dialect import Tables
from looptrace.read.intervals import Intervals
from looptrace.read.notes import AMOUNT, WORKERS, or_null
from looptrace.read.tables import Capture, Loader
from looptrace.reduce.gil import Gil, StepsGil, gil_use, steps_gil
from looptrace.reduce.sums import BLOCKED, LENGTH, Records, seconds_in, work_in
from looptrace.reduce.trace import LoaderTrace, Topics

_AUTOTUNE = -1
_WORTH_A_LINE = 0.05
_MOST_OVERHEAD_S = 3e-4  # of a call for a batch that is ready
_BATCHES_AHEAD = 32
_IS_A_CALLBACK = pl.col("lane").is_not_null()


class Reader(LoaderTrace):
    """Its fetches are its stages' calls into Python, and spans that stand for TensorFlow's own time in each stage."""

    essential_probes: ClassVar = {"tf.data"}
    loader_fields: ClassVar = {
        "settings": {"batch_size": or_null(AMOUNT)},
        "sources": [SOURCE],
        "pool_threads?": or_null(WORKERS),
        **dict.fromkeys(("fuses_batches?", "is_distributed?"), bool),
    }
    topics: ClassVar = {"tf-data": READING}
    span_labels: ClassVar = {"fetch": "Python callback"}

    @classmethod
    def batches_ahead(cls, loader: Loader) -> float:
        return _BATCHES_AHEAD

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        return place_callbacks(tables, loaders)

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        super().__init__(capture, loader, run_stacks)
        self.written = msgspec.convert(loader.sources, list[Written]) or [Written("dataset", 1)]
        self.rates = Rates(self.noted("tf-data"), len(self.written), self.delivered)
        cores = len(self.main.cores or ()) or self.machine.get("cores") or 1
        self.pool_threads: int = self.facts.get("pool_threads") or cores
        self.links = [self._link(number, stage) for number, stage in enumerate(self.written)]
        callbacks = super().of_kind("fetch")
        self.native = NativeCosts(self, callbacks, self.written, self.rates, [link.width for link in self.links])
        self._fetch_spans = pl.concat([callbacks, self.native.spans(callbacks, capture.spans.height)])
        self.stage_names = {number: stage_names(number, link)[0] for number, link in enumerate(self.links)}
        pools = [number for number, link in enumerate(self.links) if link.width or link.most_width]
        self.busiest = max(pools or range(len(self.links)), key=self._seconds_a_thread)
        calls = max(1, self.links[self.busiest].width)
        self.settings = self.settings | {NUM_PARALLEL_CALLS.name: calls, PREFETCH.name: self._end_buffer}

    def of_kind(self, *kinds: str) -> pl.DataFrame:
        return self._fetch_spans if kinds == ("fetch",) else super().of_kind(*kinds)

    def _link(self, number: int, stage: Written) -> Link:
        ran, calls = self.rates.latest(number), stage.arguments.get("num_parallel_calls", 0)
        width = ran.width if ran else self.pool_threads if calls == _AUTOTUNE else calls
        is_fused = ran.is_fused if ran else self._would_be_fused(number)
        width = max(width, int(is_fused))
        cycle = stage.arguments.get("cycle_length", 0)
        most = {"map": NUM_PARALLEL_CALLS.most, "interleave": max(0, cycle)}.get(stage.name, 0)
        is_a_prefetch = stage.name == "prefetch" and number < len(self.written) - 1
        return Link(
            name=stage.name,
            place=stage.place if stage.is_the_users else None,
            per_batch=ran.per_batch if ran else stage.per_batch / max(1, len(stage.callbacks)),
            width=min(width, self.pool_threads) if stage.name == "map" else width,
            most_width=most * stage.is_the_users,
            is_fused=is_fused,
            buffer=self._buffer_of(number) * is_a_prefetch,
            gil=1.0 if stage.callbacks else None,
        )

    def _would_be_fused(self, number: int) -> bool:
        """For a pipeline whose autotuner does not say."""
        names = [stage.name for stage in self.written[number : number + 2]]
        return names == ["map", "batch"] and bool(self.facts.get("fuses_batches")) and not self.rates.has_times

    def _buffer_of(self, number: int) -> int:
        asked, ran = self.written[number].arguments.get("buffer_size", _AUTOTUNE), self.rates.latest(number)
        return asked if asked != _AUTOTUNE else ran.buffer if ran else 2

    @property
    def _end_buffer(self) -> int:
        is_the_users = self.written[-1].name == "prefetch"
        return (self._buffer_of(len(self.written) - 1) if is_the_users else 0) or self._added_prefetch

    @property
    def _added_prefetch(self) -> int:
        """A distribution strategy keeps one batch ready on each device."""
        return self.rates.added_prefetch or int(self.facts.get("is_distributed", False))

    def _seconds_a_thread(self, number: int) -> float:
        return seconds_in(self._fetch_spans.filter(source=number)) / max(1, self.links[number].width)

    def work_of(self, number: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A stage's time in Python, and TensorFlow's own."""
        spans = self.fetches.filter(source=number)
        return spans.filter(_IS_A_CALLBACK), spans.filter(~_IS_A_CALLBACK)

    @cached_property
    def _gil(self) -> list[Gil]:
        """A thread queues for the GIL before its callback begins, unseen. So how long each held it counts too."""
        found = []
        for number, link in enumerate(self.links):
            alone, together = (gil_use(self, self.work_of(number)[0], threads) for threads in (1, link.width))
            found.append(together._replace(held=max(together.held, alone.held * alone.is_measured)))
        return found

    @cached_property
    def _steps_gil(self) -> StepsGil:
        held = (seconds_in(self.work_of(number)[0], pl.col("cpu")) * gil.held for number, gil in enumerate(self._gil))
        return steps_gil(self, sum(held), has_threads=True)

    def _queues_for_the_gil(self, number: int) -> bool:
        return self.links[number].width > 1 and bool(self.written[number].callbacks)

    @cached_property
    def gil_waited(self) -> float:
        python, native = (seconds_in(spans, BLOCKED) for spans in self.work_of(self.busiest))
        waited = python * self._gil[self.busiest].waited + native * self._queues_for_the_gil(self.busiest)
        return waited / (python + native) if python + native > 0 and self._gil[self.busiest].held > 0.5 else 0.0

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        own = self.fetches.filter(source=self.busiest).drop_nulls("worker_id")
        return own if self.links[self.busiest].width else own.clear()

    @cached_property
    def collecting(self) -> Intervals:
        return self.waiting

    @cached_property
    def _measured_links(self) -> list[Link]:
        whole = seconds_in(self.fetches) or 1.0
        for number, link in enumerate(self.links):
            python, native = map(seconds_in, self.work_of(number))
            link.share, link.gil = (python + native) / whole, link.gil and self._gil[number].held
            is_lumped = number == self.native.lump and native > python
            if is_lumped:
                link.most_width = 0
            elif not (link.width or link.most_width) and python + native > _WORTH_A_LINE * self.seconds:
                link.role = "source"
        return self.links

    def measure_model(self) -> Model:
        last, gil = self.written[-1], self._gil[self.busiest]
        has_a_prefetch = last.name == "prefetch"
        is_tuned = has_a_prefetch and (last.arguments.get("buffer_size") == _AUTOTUNE or not last.is_the_users)
        return Model(
            settings=self.settings,
            prefetched=self._end_buffer or int(any(link.width or link.buffer for link in self.links[self.busiest :])),
            gil_held=gil.held if gil.is_measured else None,
            steps_gil_wait=self._steps_gil.share,
            links=self._measured_links,
            busiest=self.busiest,
            pool_threads=self.pool_threads,
            prefetch_at=last.place if has_a_prefetch else None,
            is_prefetch_tuned=is_tuned or bool(self._added_prefetch),
        )

    def own_records(self) -> dict[str, Records]:
        records = dict(self._steps_gil.records)
        for number, link in enumerate(self._measured_links):
            python, native = self.work_of(number)
            works = (
                work_in(python, blocked=BLOCKED * (1 - self._gil[number].waited)),
                work_in(native, blocked=BLOCKED * (not self._queues_for_the_gil(number))),
            )
            names = stage_names(number, link)
            records |= {name: Records(link.role, work) for name, work in zip(names, works[-len(names) :], strict=True)}
        waits, preparing = self.of_kind("wait").filter(outcome="done"), self.of_kind("prepare")
        quickest = (waits.select(LENGTH.quantile(0.1)).item() or 0) / 1e9
        starting = Work(seconds_in(preparing, pl.col("cpu")), seconds_in(preparing, BLOCKED) + self._unseen_filling)
        return records | {
            "loop": Records("overhead", Work(min(quickest, _MOST_OVERHEAD_S))),
            "prepare": Records("setup", starting.times(1 / max(1, self.epochs.height))),
        }

    @cached_property
    def _swallowed(self) -> list[int]:
        """The stages that ran out before they could be read, because a shuffle's buffer took in their whole epoch."""
        owners = {number: self.native.owner(number) for number in range(len(self.written))}
        shuffles = {owner for owner in owners.values() if self.written[owner].name == "shuffle"}
        return [number for number, owner in owners.items() if owner in shuffles and owner != number]

    @property
    def _unseen_filling(self) -> float:
        """What those cost in all epochs, unless their callbacks show it."""
        if not self._swallowed or any(self.written[number].callbacks for number in self._swallowed):
            return 0.0
        return seconds_in(self.of_kind("wait").filter(batch=0, outcome="done"))

    def why_unseen(self) -> Gap | None:
        if not self.is_attached:
            return None
        advice = f"{costliest_callback_line(self)} `looptrace run` times each stage, and prices its settings."
        return Gap("a tf.data pipeline's stages cannot be read from outside", advice.strip())

    def pipeline_stages(self) -> list[StreamStage]:
        return stage_shares(self)

    def other_loading(self) -> Iterator[tuple[str, int, pl.DataFrame]]:
        for number, link in enumerate(self.links):
            spans, threads = self.fetches.filter(source=number), max(1, link.width)
            if not (number == self.busiest and link.width) and seconds_in(spans) > _WORTH_A_LINE * self.seconds:
                name = "TensorFlow's own work" if number == self.native.lump and not link.gil else link.name
                yield f"{name}, in {words.count(threads, 'thread')}", threads, spans

    def explain(self) -> Topics:
        def described(link: Link) -> str:
            threads = words.when(link.width, f" in {words.count(link.width, 'thread')}")
            return link.name + threads + words.when(link.is_fused, " (fused with the batch)")

        added = words.when(self._added_prefetch, " TensorFlow added a prefetch at the end.")
        yield "Stages", f"{', then '.join(map(described, self.links))}.{added}"
        cores = self.native.cores_in_waits
        use = words.when(cores is not None, f" While the loop waited, the process used {cores or 0:.1f} cores.")
        yield "Threads", f"All the maps' functions run on one pool of {words.count(self.pool_threads, 'thread')}.{use}"

    def notes(self) -> list[str]:
        if self.is_attached or not self.delivered.height:
            return []
        if not self.rates.has_times:
            why = "with autotuning off, under a distribution strategy, or for an iterator restored from a checkpoint"
            return [f"{self.name}: Only its Python callbacks are timed. TensorFlow gives no stage's time {why}."]
        if any(self.written[number].name == "map" for number in self._swallowed):
            return [f"{self.name}: Its shuffle takes in the whole epoch at once, so earlier stages' ops are not timed."]
        return []
