"""Grain and torchdata.nodes: elements pass down a chain of stages, some of which have threads or processes."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from looptrace import words
from looptrace.model.contract import Records, Topics
from looptrace.model.gil import Gil, gil_use
from looptrace.model.graph import WIDTHS, Role, Setting, Settings, Stage, Work
from looptrace.model.intervals import Intervals
from looptrace.model.libraries.phrases import GRAIN, NODES
from looptrace.model.tables import Capture, Loader
from looptrace.model.trace import BLOCKED, LoaderTrace, seconds_in, work_in

Link = dict[str, Any]

_MOST_PARTS, _DEEPEST = 16, 64
_WORTH_A_LINE = 0.05
_ONLY_THE_LOOP = {"name": "loading", "runs_on": "caller", "width": 1, "buffer": 0, "per_batch": 1}


class ChainTrace(LoaderTrace):
    """Stages that share a setting's name change together, and the loader's own value is its busiest stage's."""

    no_pool: ClassVar[str]
    """The setting that a chain with no pool lacks."""

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        super().__init__(capture, loader, run_stacks)
        self.links = loader.sources or [_ONLY_THE_LOOP]
        self.stage_names = {number: f"{link['name']} {number}" for number, link in enumerate(self.links)}
        pools = [number for number, link in enumerate(self.links) if "width" in link.get("settings", ())]
        self.busiest = max(pools or [0], key=self._claim_to_be_the_limit)
        self.settings = self.settings | {self.no_pool: 0}
        for link in (*self.links, self.links[self.busiest]):
            self.settings = self.settings | {name: link[field] for field, name in link.get("settings", {}).items()}

    def _claim_to_be_the_limit(self, number: int) -> float:
        return seconds_in(self._work_of(number)) / max(1, self.links[number]["width"])

    def _work_of(self, number: int) -> pl.DataFrame:
        return self.fetches.filter(pl.col("source") == number)

    def _links(self, settings: Settings) -> Iterator[tuple[int, Link]]:
        for number, link in enumerate(self.links):
            names = link.get("settings", {}).items()
            yield (
                number,
                link | {field: settings[name] for field, name in names if settings[name] != self.settings[name]},
            )

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        stages = [stage for number, link in self._links(settings) for stage in self._stages_of(number, link)]
        return [*stages, Stage("in the loop", "loading")]

    def _stages_of(self, number: int, link: Link) -> Iterator[Stage]:
        name, role, each = self.stage_names[number], self._role(number), max(link["per_batch"], 1e-3)
        if link["runs_on"] == "prefetcher":
            yield Stage(name, role, "prefetcher", buffer=_in_batches(link["buffer"], each))
        elif not (link["width"] and "width" in link.get("settings", ())):
            yield Stage(name, role, is_tuned=number == self.busiest)
        else:
            ahead, is_threads = link["buffer"] or 2 * link["width"], link["runs_on"] != "processes"
            if number:  # a thread of the pool's own draws on the stages before it
                yield Stage("draw elements", "overhead", "prefetcher", buffer=1)
            width, parts = min(link["width"], ahead), min(_MOST_PARTS, math.ceil(each))
            yield Stage(
                name,
                role,
                "threads" if is_threads else "processes",
                width,
                max(_in_batches(ahead, each), math.ceil(width / parts)),
                parts,
                ordered=link.get("ordered", True),
                restarts_each_epoch=not is_threads,
                gil=self._gil(number).held * is_threads,
                is_tuned=number == self.busiest,
            )

    def _role(self, number: int) -> Role:
        is_serial = self.links[number]["runs_on"] == "caller" and "settings" not in self.links[number]
        return "source" if is_serial and seconds_in(self._work_of(number)) > _WORTH_A_LINE * self.seconds else "loading"

    def _gil(self, number: int) -> Gil:
        if (key := ("gil", number)) not in self.memo:
            threads = self.links[number]["width"] if self.links[number]["runs_on"] == "threads" else 1
            self.memo[key] = gil_use(self, self._work_of(number), threads)
        return Gil(*self.memo[key])

    @property
    def gil_waited(self) -> float:
        return self._gil(self.busiest).waited

    def tunable(self, settings: Settings) -> list[Setting]:
        names = self.links[self.busiest].get("settings", {})
        found = [Setting(names.get("width", self.no_pool), "workers", (0, *WIDTHS) if names else ())]
        if "ordered" in names and settings[names["width"]] > 1:
            found.append(Setting(names["ordered"], "order", (False,), "Elements arrive in another order in each run."))
        for name in {link["settings"]["buffer"]: 0 for link in self.links if "buffer" in link.get("settings", ())}:
            found.append(Setting(name, "depth", tuple(max(1, self.settings[name]) * times for times in (2, 4, 8))))
        return found

    def own_records(self) -> dict[str, Records]:
        records = {name: Records(self._role(n), self._cost_of(n)) for n, name in self.stage_names.items()}
        inline = seconds_in(self.fetches.filter(self.is_callers), pl.col("cpu"))
        own = max(0.0, seconds_in(self.of_kind("wait"), pl.col("cpu")) - inline) / max(1, self.delivered.height)
        preparing = work_in(self.of_kind("prepare")).select(pl.col("cpu", "blocked").sum() / 1e9).row(0)
        records |= {"in the loop": Records("loading", Work(own)), "draw elements": Records("overhead", Work())}
        records["prepare"] = Records("setup", Work(*preparing).times(1 / max(1, self.epochs.height)))
        if used := [note["cpu"] / 1e9 for worker in self.workers for note in worker.notes if note["topic"] == "ready"]:
            records["start-up"] = Records("startup", Work(sum(used) / len(used)))
        return records

    def _cost_of(self, number: int) -> pl.DataFrame:
        drawing = self.of_kind("collect").filter(pl.col("source") == number)
        loading = work_in(self._work_of(number), blocked=BLOCKED * (1 - self._gil(number).waited))
        return pl.concat([loading, work_in(drawing, blocked=pl.lit(0))])

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        return self._work_of(self.busiest).drop_nulls("worker_id")

    @cached_property
    def collecting(self) -> Intervals:
        return self.waiting

    def other_loading(self) -> Iterator[tuple[str, int, pl.DataFrame]]:
        for number, link in enumerate(self.links):
            is_shown = number == self.busiest and self.worker_count
            if not is_shown and seconds_in(work := self._work_of(number)) > _WORTH_A_LINE * self.seconds:
                yield f"{link['name']}, {self._place(link)}", max(1, link["width"]), work

    def _place(self, link: Link) -> str:
        if not link["width"] or link["runs_on"] in ("caller", "prefetcher"):
            return "in one thread"
        return f"in {words.count(link['width'], 'thread' if link['runs_on'] == 'threads' else 'process')}"

    def untraced_batches(self) -> int:
        return self.delivered.height if self.of_kind("fetch").is_empty() else 0

    def explain(self) -> Topics:
        yield "Stages", ", then ".join(f"{link['name']} {self._place(link)}" for link in self.links) + "."

    def caveats(self, settings: Settings) -> list[str]:
        link = self.links[self.busiest]
        is_untried = link["runs_on"] != "processes" and link["width"] < 2 < 1 + settings[self.worker_setting]
        return ["Loading holds the GIL whenever it computes: one thread alone cannot show otherwise."] * is_untried


def _in_batches(elements: int, per_batch: float) -> int:
    return min(_DEEPEST, max(1, round(elements / per_batch)))


class NodesTrace(ChainTrace):
    essential_probes: ClassVar = {"torchdata.nodes", "worker processes"}
    no_pool = "num_workers"

    @property
    def phrases(self) -> dict[str, str]:  # type: ignore[override]
        link = self.links[self.busiest]
        name = link["name"].replace("{", "").replace("}", "")
        raising = f"Raise num_workers from {{count}} in the ParallelMapper of {name}."
        return NODES | {"worker": f"{link['name']} worker", "raise": raising}


class GrainTrace(ChainTrace):
    """Each of its processes, if it has any, runs all the stages before them, threads included."""

    essential_probes: ClassVar = {"Grain", "worker processes"}
    no_pool = "num_threads"

    @property
    def phrases(self) -> dict[str, str]:  # type: ignore[override]
        link = self.links[self.busiest]
        if "buffer" in link.get("settings", ()) and not link["buffer"]:
            return GRAIN | {"raise": "Raise num_threads, and prefetch_buffer_size too: at 0 it turns the threads off."}
        return GRAIN | ({"worker": "worker"} if link["runs_on"] == "processes" else {})

    def _claim_to_be_the_limit(self, number: int) -> float:
        return math.inf if self.links[number]["runs_on"] == "processes" else super()._claim_to_be_the_limit(number)

    @cached_property
    def _pool_in_workers(self) -> int | None:
        has_workers = self.links[self.busiest]["runs_on"] == "processes"
        return next((n for n, link in enumerate(self.links[: self.busiest]) if link["width"] and has_workers), None)

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        links = dict(self._links(settings))
        if (head := links[self.busiest])["runs_on"] != "processes":
            return super().own_stages(settings, spread)
        name, width = self.stage_names[self.busiest], head["width"]
        ahead = width * _in_batches(2 * head["buffer"] + 1, head["per_batch"])
        stages = [Stage(name, "loading", "processes", width, ahead, restarts_each_epoch=True, is_tuned=True)]
        stages = stages if width else [Stage(name, "loading", is_tuned=True)]
        if (pool := self._pool_in_workers) is not None:
            threads = max(1, min(links[pool]["width"], links[pool]["buffer"]))
            stages.append(Stage(self.stage_names[pool], "loading", "pool", parts=threads))
        later = (stage for n, link in links.items() if n > self.busiest for stage in self._stages_of(n, link))
        return [*stages, *later, Stage("in the loop", "loading")]

    def _cost_of(self, number: int) -> pl.DataFrame:
        """In a worker, what holds the GIL runs one after another, and the rest spreads over its threads."""
        if (pool := self._pool_in_workers) is None or number not in (pool, self.busiest):
            return super()._cost_of(number)
        reading, held = super()._cost_of(pool), self._gil(pool).held
        if number == pool:
            return reading.with_columns(pl.col("cpu") * (1 - held))
        return pl.concat([super()._cost_of(number), reading.with_columns(pl.col("cpu") * held, blocked=0.0)])

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        return self._work_of(self.busiest if self._pool_in_workers is None else self._pool_in_workers).drop_nulls(
            "worker_id"
        )

    def other_loading(self) -> Iterator[tuple[str, int, pl.DataFrame]]:
        return (part for part in super().other_loading() if self._pool_in_workers is None)

    def tunable(self, settings: Settings) -> list[Setting]:
        threads = [Setting("num_threads", "threads", WIDTHS)] * (self._pool_in_workers is not None)
        return [*super().tunable(settings), *threads]
