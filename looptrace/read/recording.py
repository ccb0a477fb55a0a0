"""Opens the capture files of a run's launchers, and puts together the tables of any of its ranks."""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
import polars as pl

from looptrace.errors import LooptraceError
from looptrace.format import layout
from looptrace.profile.job import left_out
from looptrace.profile.launch import Cluster, earlier_jobs
from looptrace.read.batches import ADDRESS, find_batches
from looptrace.read.budget import read_budget
from looptrace.read.columns import compacted
from looptrace.read.devices import place_on_devices
from looptrace.read.dialect import Tables, by_dialect, dialect_of
from looptrace.read.epochs import find_epochs
from looptrace.read.inside import place_in_fetches
from looptrace.read.lanes import find_lanes, thread_notes
from looptrace.read.launches import LaunchFiles, Source, Unreadable, open_launch
from looptrace.read.left_out import LANDMARKS
from looptrace.read.prefetching import end_where_fed, follow_relays, place_observed_waits
from looptrace.read.processes import index_processes
from looptrace.read.readings import read_readings
from looptrace.read.spans import read_spans
from looptrace.read.stacks import read_stacks
from looptrace.read.stretches import Stretches, choose_stretches
from looptrace.read.tables import BudgetUse, Capture

_WINDOW_MARGIN_NS = 10 * 10**9  # so that the batches in a window have their whole journeys
_RECORDS_A_STACK = 3

_kind = pl.col("kind")


def read_run(path: Path) -> Capture:
    """All of a run's records. That takes about five times their size in memory."""
    return Recording.of_run(path).read()


def open_launches(run: Path, folders: list[Path]) -> tuple[list[LaunchFiles], list[str]]:
    """Returns those that can be read, and why the others cannot."""
    launches: list[LaunchFiles] = []
    problems: list[str] = []
    for folder in folders:
        try:
            launches.append(open_launch(folder))
        except Unreadable as why:
            problems += why.args
    if not launches:
        raise LooptraceError(f"{run} holds no readable capture file. {problems[0]}")
    return launches, problems


class Recording:
    """Some launchers' files, with all that their notes say, on the clock of a `Cluster` that holds those launchers."""

    @classmethod
    def of_run(cls, path: Path) -> "Recording":
        run = layout.run_folder(path)
        launches, problems = open_launches(run, layout.launcher_folders(run))
        earlier = [launch.name for launch in earlier_jobs([each.facts for each in launches])]
        launches = [each for each in launches if each.facts.name not in earlier]
        return cls(run, launches, Cluster([each.facts for each in launches]), [*problems, *map(left_out, earlier)])

    def __init__(self, folder: Path, launches: list[LaunchFiles], cluster: Cluster, problems: list[str]) -> None:
        self.folder, self.launches, self.cluster, self._problems = folder, launches, cluster, problems
        # The excerpts that several ranks take of one outer run hold copies of the same files.
        originals: dict[object, Source] = {}
        shifts: dict[str, int] = {}
        for number, launch in enumerate(launches):
            for source in launch.sources:
                file = source.file
                if originals.setdefault(file.identity, source) is source:
                    shifts[host := cluster.host(launch.facts, file.host)] = cluster.shift(launch.facts, file.host)
                    file.launch, file.host = number, host
        self.sources = list(originals.values())
        self.files = [source.file for source in self.sources]
        self.roster = index_processes({source.file: source.survey.last for source in self.sources}, shifts)
        self.end = self._close_processes()
        ends = (each.facts.ended + cluster.shift(each.facts) for each in launches if each.facts.ended)
        self.duration = max([self.end, 0, *ends])
        self.readings = read_readings(self.files, self.roster)
        self._threads = thread_notes(self.files, self.roster)
        self.budget, self._excerpt = read_budget(self.files, shifts), self._find_excerpt()
        if self._excerpt and self.budget.spent_at is not None and self.budget.spent_at < self._excerpt[0]:
            problems.append("The trace around this block had spent its budget, so nothing in the block was recorded.")
            self.budget = BudgetUse()  # Its totals began before the block did.
        self.ranks = self._find_ranks()
        """The ids of each rank's processes. A launcher's own processes go with its first rank."""

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys([*self._problems, *(text for each in self.launches for text in each.problems)]))

    @property
    def is_damaged(self) -> bool:
        return any(launch.losses for launch in self.launches)

    def processes_of(self, ranks: Collection[int]) -> list[int]:
        """The ids of their own, and of those that work for any rank."""
        shared = (process.id for process in self.roster.processes if process.shared_as and process.role == "other")
        return list(dict.fromkeys([*(process for rank in ranks for process in self.ranks[rank]), *shared]))

    def sources_of(self, ranks: Collection[int]) -> list[Source]:
        processes, owners = set(self.processes_of(ranks)), self.roster.by_file
        return [source for source in self.sources if source.file in owners and owners[source.file].id in processes]

    def read(
        self,
        ranks: Collection[int] | None = None,
        most_records: int | None = None,
        window: tuple[int, int] | None = None,
    ) -> Capture:
        """By default all ranks, whole. Beyond `most_records`, stretches are chosen to stand for the run. With a
        `window`, only what is near it is read."""
        ranks, roster = self.ranks.keys() if ranks is None else ranks, self.roster
        sources, processes = self.sources_of(ranks), self.processes_of(ranks)
        loaders = [loader for loader in roster.loaders if loader.process in processes]
        stretches = Stretches.one(*window, _WINDOW_MARGIN_NS) if window else Stretches.one()
        if most_records:
            lead = max((dialect_of(loader.kind).batches_ahead(loader) for loader in loaders), default=0)
            surveys = [(source.survey, roster.shifts[source.file.host]) for source in sources]
            stretches = choose_stretches(surveys, most_records, lead)
        is_ours = pl.col("process").is_in(processes).fill_null(True)
        readings = self.readings.filter(is_ours | (pl.col("gauge") == "cpu"))
        tables = self._tables(sources, stretches, readings)
        for dialect, theirs in by_dialect(loaders).items():
            tables = dialect.address(tables, theirs)
        tables = _in_time_order(self._with_the_loops_waits(tables))
        tables = tables._replace(spans=place_in_fetches(tables.spans).with_columns(_NO_INDEX))
        for dialect, theirs in by_dialect(loaders).items():
            tables = dialect.index(tables, theirs)
        is_sampled = bool(most_records) and not stretches.is_everything
        batches = find_batches(tables.spans, roster.loaders)
        weight = stretches.weight_at(batches["wait_start"].fill_null(0).to_numpy()) if is_sampled else 1.0
        batches = batches.with_columns(weight=weight).with_columns(
            is_dropped=pl.col("delivered") & (pl.col("weight") == 0)
        )
        epochs = find_epochs(tables.spans, batches, tables.left_out, roster.loaders)
        if is_sampled:
            tables, batches = _without_margins(tables, batches, epochs, stretches)
        most_stacks = most_records / _RECORDS_A_STACK if most_records else math.inf
        stacks, frames = read_stacks(self.sources, roster, processes, stretches, most_stacks)
        for start, end in (each for process in processes for each in roster.processes[process].checking):
            stacks = stacks.filter(~pl.col("time").is_between(start, end))
        return Capture(
            folder=self.folder,
            origin=self.cluster.origin,
            unix_origin=self.cluster.unix_origin,
            end=self.end,
            duration=self.duration,
            job=self.cluster.job,
            launches=[launch.facts for launch in self.launches],
            is_damaged=self.is_damaged,
            clocks=self.cluster.clocks,
            processes=roster.processes,
            loaders=roster.loaders,
            problems=self.problems,
            ranks=list(ranks),
            stretches=stretches,
            is_sampled=is_sampled,
            lanes=tables.lanes,
            spans=tables.spans if is_sampled else tables.spans.with_columns(weight=1.0),
            samples=tables.samples,
            batches=batches.drop("is_dropped"),
            epochs=epochs,
            readings=readings,
            budget=self.budget,
            stacks=stacks.filter(pl.col("time").is_between(*self._excerpt)) if self._excerpt else stacks,
            frames=frames,
            libraries=tuple(sorted({note["folder"] for file in self.files for note in file.about("library")})),
            no_stacks=next((note["reason"] for file in self.files for note in file.about("no-stacks")), None),
        )

    def _tables(self, sources: list[Source], stretches: Stretches, readings: pl.DataFrame) -> Tables:
        spans, samples, unread = read_spans(sources, self.roster, stretches.with_margins, self._excerpt)
        spans = place_on_devices(place_observed_waits(spans, self.roster))
        lanes = find_lanes(self._threads, self.roster, spans, readings)
        thread = pl.col("process").cast(pl.Int64) * 2**32 + pl.col("tid")
        lane = spans.select(thread.replace_strict(lanes.select(thread).to_series(), lanes["lane"])).to_series()
        spans = spans.with_columns(lane=lane.cast(pl.UInt32))  # With no spans, Polars leaves it the type of `thread`.
        return Tables(spans, samples, lanes, unread, self.roster.processes)

    def _with_the_loops_waits(self, tables: Tables) -> Tables:
        """Waits that were left out are shortened by as much as those that were read."""
        spans, unread = end_where_fed(follow_relays(tables.spans, self.roster), self.roster), tables.left_out
        if unread.height:
            waits = spans.filter(_kind == "wait", pl.col("outcome") == "done").group_by("loader")
            kept = waits.agg(kept=((pl.col("end") - pl.col("start")).sum() / pl.col("recorded").sum()).fill_nan(1))
            unread = unread.join(kept, on="loader", how="left").with_columns(
                pl.col("length") * pl.col("kept").fill_null(1)
            )
        return tables._replace(spans=spans.drop("recorded"), left_out=unread)

    def _close_processes(self) -> int:
        """Returns where the records end. A process that was not seen to go ends with its launch."""
        ends = [(x.stop or x.facts.ended or x.facts.time) + self.cluster.shift(x.facts) for x in self.launches]
        for process in self.roster.processes:
            ends[process.launch] = max(ends[process.launch], process.end)
        for process in self.roster.processes:
            stop, facts = self.launches[process.launch].stop, self.launches[process.launch].facts
            if not process.has_ended:
                process.end = ends[process.launch]
            if stop is None and process.pid == facts.pid and process.host == self.cluster.host(facts, facts.host):
                process.exit_status = facts.status
        return max(ends)

    def _find_excerpt(self) -> tuple[int, int] | None:
        """For a `trace()` block inside another trace, the part of the outer run's records that is its own."""
        windows = [(note, self.roster.shifts[file.host]) for file in self.files for note in file.about("window")]
        edges = [note[edge] + shift for note, shift in windows for edge in ("start", "end")]
        return (min(edges), max(edges)) if edges else None

    def _find_ranks(self) -> dict[int, list[int]]:
        roster, ranks = self.roster, dict[int, list[int]]()
        firsts: dict[int, int] = {}
        for loader in sorted(roster.loaders, key=lambda loader: loader.rank):
            firsts.setdefault(roster.processes[loader.process].launch, loader.rank)
        for process in roster.processes:
            rank = roster.rank_of(process)
            process.rank = firsts.get(process.launch, 0) if rank is None else rank
            ranks.setdefault(process.rank, []).append(process.id)
        return dict(sorted(ranks.items())) or {0: []}


_NO_INDEX = pl.lit(None, pl.Int64).alias("index_in_batch"), pl.lit(None, pl.Int64).alias("index")


def _in_time_order(tables: Tables) -> Tables:
    """Spans by start, outermost first. A sample that never returned ends with its fetch."""
    spans = compacted(tables.spans.drop("instance")).sort("start", "end", "span", descending=[False, True, False])
    spans, samples = _renumbered(spans, tables.samples)
    if samples["unfinished"].any():
        cut_short = pl.lit(spans["end"]).gather(pl.col("fetch"))
        samples = samples.with_columns(
            end=pl.when("unfinished").then(pl.max_horizontal("start", cut_short)).otherwise("end")
        )
    return tables._replace(spans=spans, samples=samples)


def _renumbered(spans: pl.DataFrame, samples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """So that a span's number is its row. Samples whose fetch has gone go with it."""
    old, rows = spans["span"], pl.int_range(spans.height, dtype=pl.UInt32, eager=True)
    size = int(max(old.to_numpy().max(initial=0), samples["fetch"].to_numpy().max(initial=0))) + 1
    new = pl.lit(pl.repeat(None, size, dtype=pl.UInt32, eager=True).scatter(old, rows))
    if "fetch" in spans.columns:
        spans = spans.with_columns(fetch=new.gather(pl.when(pl.col("fetch") < size).then("fetch")))
    samples = samples.with_columns(fetch=new.gather(pl.col("fetch"))).drop_nulls("fetch")
    return spans.drop("span").with_row_index("span"), samples


def _without_margins(
    tables: Tables, batches: pl.DataFrame, epochs: pl.DataFrame, stretches: Stretches
) -> tuple[Tables, pl.DataFrame]:
    """A batch is kept, with all its spans, if the loop asked for it inside a stretch. Each span gets its `weight`."""
    spans, epoch = tables.spans, ["loader", "epoch"]
    taken = batches.select(epoch).join(epochs, on=epoch, how="left", maintain_order="left")["batches"]
    was_taken = pl.col("delivered") | (pl.col("batch") < pl.lit(taken))
    weights = batches.filter(was_taken).select(*ADDRESS, weight=pl.col("weight") * pl.col("delivered"))
    own = pl.Series(
        np.maximum(*(stretches.weight_at(spans[edge].to_numpy() - (edge == "end")) for edge in ("start", "end")))
    )
    spans = spans.join(weights, on=ADDRESS, how="left", maintain_order="left").with_columns(
        pl.col("weight").fill_null(own)
    )
    is_landmark = _kind.is_in([kind.name.lower() for kind in LANDMARKS]) | (pl.col("outcome") != "done")
    is_landmark |= _kind.is_in(["sampler", "prefetch"]) & (pl.col("batch") <= 0).fill_null(True)
    spans, samples = _renumbered(spans.filter((pl.col("weight") > 0) | is_landmark), tables.samples)
    batches = batches.join(spans.filter(pl.col("weight") > 0).select(ADDRESS), ADDRESS, "semi", maintain_order="left")
    return tables._replace(spans=spans, samples=samples), batches
