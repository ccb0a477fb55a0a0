"""Reads a loader that passes elements down a chain of stages. A library's reader only has to name its model."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar

import msgspec
import polars as pl

from looptrace import words
from looptrace.profile.chain import IN_THE_LOOP, ChainModel, Link, stage_name
from looptrace.profile.graph import Work
from looptrace.read.dialect import Tables
from looptrace.read.elements import place_elements
from looptrace.read.intervals import Intervals
from looptrace.read.notes import AMOUNT, ID, WORKERS, Either, or_null
from looptrace.read.tables import Capture, Loader
from looptrace.reduce.gil import Gil, gil_use
from looptrace.reduce.sums import BLOCKED, Records, seconds_in, work_in
from looptrace.reduce.trace import LoaderTrace, Topics

_WORTH_A_LINE = 0.05
_ONLY_THE_LOOP = {"name": "loading", "runs_on": "caller", "width": 1, "buffer": 0, "per_batch": 1}
_LINK = {
    "name": str,
    "runs_on": Either("caller", "threads", "processes", "prefetcher"),
    "width": WORKERS,
    "buffer": ID,
    "per_batch": slice(1e-6, 2**31),
    "settings?": {f"{field}?": str for field in ("width", "buffer", "ordered")},
    "ordered?": bool,
    "buffer_unit?": slice(1, 2**31),
}


class ChainTrace(LoaderTrace):
    loader_fields: ClassVar = {"settings": {"batch_size": or_null(AMOUNT)}, "sources": [_LINK]}
    works_by_element = True
    model_type: ClassVar[type[ChainModel]]

    @classmethod
    def dealt_among(cls, loader: Loader, link: int) -> int:
        """How many processes take turns to give the loop the elements of this link."""
        return 1

    @classmethod
    def batches_ahead(cls, loader: Loader) -> float:
        held = ((link["buffer"] or 2 * link["width"]) / link["per_batch"] for link in loader.sources)
        return float(sum(held) * max((cls.dealt_among(loader, n) for n in range(len(loader.sources))), default=1))

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        return place_elements(tables, loaders, cls.dealt_among)

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        super().__init__(capture, loader, run_stacks)
        self.links = msgspec.convert(loader.sources or [_ONLY_THE_LOOP], list[Link])
        for link in self.links:
            if link.runs_on in ("threads", "processes"):  # A pool is simulated as one even if no argument sizes it.
                link.settings.setdefault("width", f"{link.name} {link.runs_on}")
        self.stage_names = {number: stage_name(number, link) for number, link in enumerate(self.links)}
        pools = [number for number, link in enumerate(self.links) if "width" in link.settings]
        self.busiest = max(pools or [0], key=self.utilisation)
        self.settings = self.settings | self.model_type.without_a_pool()
        for link in (*self.links, self.links[self.busiest]):
            values = {"width": link.width, "buffer": link.buffer // link.buffer_unit, "ordered": link.ordered}
            self.settings |= {name: values[field] for field, name in link.settings.items()}

    def utilisation(self, link: int) -> float:
        """The seconds that each of a link's workers was busy. The busiest link is the one that limits the loader."""
        return seconds_in(self.work_of(link)) / max(1, self.links[link].width)

    def work_of(self, link: int) -> pl.DataFrame:
        return self.fetches.filter(source=link)

    @cached_property
    def gil(self) -> list[Gil]:
        threads = (link.width if link.runs_on == "threads" else 1 for link in self.links)
        return [gil_use(self, self.work_of(number), count) for number, count in enumerate(threads)]

    @property
    def gil_waited(self) -> float:
        return self.gil[self.busiest].waited

    def measure_model(self) -> ChainModel:
        for number, link in enumerate(self.links):
            is_serial = link.runs_on == "caller" and not link.settings
            link.role = "source" if is_serial and self._is_costly(number) else "loading"
            link.gil = self.gil[number].held
        return self.model_type(settings=self.settings, links=self.links, busiest=self.busiest)

    def _is_costly(self, link: int) -> bool:
        return seconds_in(self.work_of(link)) > _WORTH_A_LINE * self.seconds

    def own_records(self) -> dict[str, Records]:
        batches = max(1, self.delivered.height)
        records = {name: Records(self.links[n].role, self.cost_of(n)) for n, name in self.stage_names.items()}
        inline = seconds_in(self.fetches.filter(self.is_callers), pl.col("cpu"))
        own = max(0.0, seconds_in(self.of_kind("wait"), pl.col("cpu")) - inline) / batches
        preparing = work_in(self.of_kind("prepare")).select(pl.col("cpu", "blocked").sum() / 1e9).row(0)
        records |= {IN_THE_LOOP: Records("loading", Work(own)), "draw elements": Records("overhead", Work())}
        records["prepare"] = Records("setup", Work(*preparing).times(1 / max(1, self.epochs.height)))
        if used := [note["cpu"] / 1e9 for worker in self.workers for note in worker.notes if note["topic"] == "ready"]:
            records["start-up"] = Records("startup", Work(sum(used) / len(used)))
        return records

    def cost_of(self, link: int) -> pl.DataFrame:
        loading = work_in(self.work_of(link), blocked=BLOCKED * (1 - self.gil[link].waited))
        return pl.concat([loading, work_in(self.of_kind("collect").filter(source=link), blocked=pl.lit(0))])

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        return self.work_of(self.busiest).drop_nulls("worker_id")

    @cached_property
    def collecting(self) -> Intervals:
        return self.waiting

    def other_loading(self) -> Iterator[tuple[str, int, pl.DataFrame]]:
        for number, link in enumerate(self.links):
            if not (number == self.busiest and self.model.worker_count) and self._is_costly(number):
                yield f"{link.name}, {_place(link)}", max(1, link.width), self.work_of(number)

    def explain(self) -> Topics:
        yield "Stages", ", then ".join(f"{link.name} {_place(link)}" for link in self.links) + "."


def _place(link: Link) -> str:
    if not link.width or link.runs_on in ("caller", "prefetcher"):
        return "in one thread"
    return f"in {words.count(link.width, 'thread' if link.runs_on == 'threads' else 'process')}"
