"""From a run folder to a Capture."""

from pathlib import Path

import numpy as np
import polars as pl

from looptrace.format.layout import run_folder
from looptrace.model import dali
from looptrace.model.batches import find_batches, find_epochs, number_streams
from looptrace.model.budget_use import BudgetUse, read_budget, stop_where_spent
from looptrace.model.chains import place_elements
from looptrace.model.clocks import align
from looptrace.model.columns import compacted
from looptrace.model.devices import place_on_devices
from looptrace.model.inside import place_in_fetches
from looptrace.model.lanes import find_lanes
from looptrace.model.processes import Roster, index_processes
from looptrace.model.readings import read_readings
from looptrace.model.relays import end_where_fed, follow_relays, place_observed_waits
from looptrace.model.sources import Launch, read_files, whole_job
from looptrace.model.spans import read_spans
from looptrace.model.stack_tables import read_stacks
from looptrace.model.tables import Capture
from looptrace.model.work_items import with_sample_indices


def read_run(path: Path) -> Capture:
    folder = run_folder(path)
    files, launches, problems = read_files(folder)
    job = whole_job(launches)
    clocks = align(files, launches)
    origin = min(launch["time"] + clocks.offsets[launch["host"]] for launch in launches)
    shifts = {host: offset - origin for host, offset in clocks.offsets.items()}
    budget = read_budget(files, shifts)
    stops = stop_where_spent(files)
    roster = index_processes(files, shifts)
    end = _close_processes(roster, launches, stops)
    readings = read_readings(files, roster)
    spans, samples = read_spans(files, roster)
    stacks, frames = read_stacks(files, roster)
    if windows := [(note, roster.shifts[file.host]) for file in files for note in file.about("window")]:
        since, until = min(w["start"] + shift for w, shift in windows), max(w["end"] + shift for w, shift in windows)
        spans = spans.filter(pl.col("end") >= since, pl.col("start") <= until)
        stacks = stacks.filter(pl.col("time").is_between(since, until))
        job["is_excerpt"] = True
        if budget.spent_at is not None and budget.spent_at < since:  # its totals began before the block did
            problems.append("The trace around this block had spent its budget, so nothing in the block was recorded.")
            budget = BudgetUse()
    spans = place_on_devices(place_observed_waits(spans, roster))
    lanes = find_lanes(files, roster, spans, readings)
    thread = pl.col("process").cast(pl.Int64) * 2**32 + pl.col("tid")
    lane = spans.select(thread.replace_strict(lanes.select(thread).to_series(), lanes["lane"])).to_series()
    spans = spans.with_columns(lane=lane.cast(pl.UInt32))  # with no spans, Polars leaves it the type of `thread`
    spans = number_streams(dali.resolve(spans, lanes, roster.loaders), roster.loaders)
    spans, samples = place_elements(spans, samples, roster.loaders)
    spans, samples = _in_time_order(end_where_fed(follow_relays(spans, roster), roster), samples)
    spans = with_sample_indices(place_in_fetches(spans), samples, roster.loaders)
    return Capture(
        folder=folder,
        origin=origin,
        unix_origin=files[0].unix_time - files[0].monotonic + origin,
        end=end,
        duration=max(end, *(launch["ended"] + shifts[launch["host"]] for launch in launches if "ended" in launch), 0),
        job=job,
        launches=launches,
        clocks=clocks,
        processes=roster.processes,
        loaders=roster.loaders,
        problems=problems,
        lanes=lanes,
        spans=spans,
        samples=samples,
        batches=find_batches(spans, roster.loaders),
        epochs=find_epochs(spans),
        readings=readings,
        budget=budget,
        stacks=stacks,
        frames=frames,
        no_stacks=next((note["reason"] for file in files for note in file.about("no-stacks")), None),
    )


def _close_processes(roster: Roster, launches: list[Launch], stops: dict[int, int]) -> int:
    """Returns where the records end. A process that was not seen to go ends with its launch."""
    ends: list[int] = [
        (stops.get(number) or launch.get("ended") or launch["time"]) + roster.shifts[launch["host"]]
        for number, launch in enumerate(launches)
    ]
    for process in roster.processes:
        ends[process.launch] = max(ends[process.launch], process.end)
    for process in roster.processes:
        launch = launches[process.launch]
        if not process.has_ended:
            process.end = ends[process.launch]
        if process.launch not in stops and process.pid == launch.get("pid") and process.host == launch["host"]:
            process.exit_status = launch.get("status")
    return max(ends)


def _in_time_order(spans: pl.DataFrame, samples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Renumber spans by start, outermost first, so that a span's number is its row."""
    spans = compacted(spans.drop("instance")).sort("start", "end", "span", descending=[False, True, False])
    old_fetch = samples["fetch"].to_numpy()
    rows = np.full(max(old_fetch.max(initial=0), spans["span"].to_numpy().max(initial=0)) + 1, -1, np.int32)
    rows[spans["span"].to_numpy()] = np.arange(spans.height)
    spans = spans.drop("span").with_row_index("span")
    samples = samples.with_columns(fetch=rows[old_fetch]).filter(pl.col("fetch") >= 0).cast({"fetch": pl.UInt32})
    if not samples["unfinished"].any():
        return spans, samples
    cut_short = pl.lit(spans["end"]).gather(pl.col("fetch"))
    end = pl.when("unfinished").then(pl.max_horizontal("start", cut_short)).otherwise("end")
    return spans, samples.with_columns(end=end)
