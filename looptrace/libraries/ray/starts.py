"""What an epoch costs before its blocks flow: Ray's planning, and the start of its worker processes."""

import numpy as np
import polars as pl

from looptrace.libraries.ray.executions import Execution
from looptrace.libraries.ray.operators import Operators, leads
from looptrace.profile.graph import Work
from looptrace.read.intervals import Intervals
from looptrace.read.tables import Process
from looptrace.reduce.sums import LENGTH, Records, seconds_in
from looptrace.reduce.trace import LoaderTrace

_SCHEMA = {
    **dict.fromkeys(("process", "worker_id", "epoch"), pl.Int32),
    **dict.fromkeys(("start", "end", "pickled", "cpu", "queued"), pl.Int64),
    "is_an_actor": pl.Boolean,
}
_SHORTEST_NS = 200_000_000  # A process that was ready sooner than this had loaded Ray Data already.


def worker_starts(loader: LoaderTrace, operators: Operators, executions: list[Execution]) -> pl.DataFrame:
    """As `LoaderTrace.start_ups`, for each process that had to start, or to import Ray Data, for one of its tasks."""
    began = {execution.epochs[loader.id]: execution.start for execution in executions}
    built = dict(loader.of_kind("worker_init").select("process", "end").iter_rows())
    tasks = [each.select("process", "epoch", "start", "submitted") for each in operators.tasks.values()]
    firsts = pl.concat(tasks).sort("start").unique("process", keep="first").rows() if tasks else []
    rows = []
    for number, epoch, first, submitted in firsts:
        process = loader.capture.processes[number]
        wanted = began.get(epoch, first) if number in built or submitted is None else submitted
        # A process is first seen some time after it began, and cannot have begun later than its own work allows.
        began_by = min(process.start, (process.ready or first) - sum(_used_to_start(process)))
        start, end = max(wanted, began_by), built.get(number, first)
        if process.ready and process.ready > start and end - start > _SHORTEST_NS:
            rows.append((number, None, epoch, start, end, 0, *_used_to_start(process), number in built))
    return pl.DataFrame(rows, _SCHEMA, orient="row").sort("start")


def _used_to_start(process: Process) -> tuple[int, int]:
    """Its CPU time and its wait for a core, up to its first task or the building of its actor."""
    notes = (note for note in process.notes if note["topic"] == "ready")
    return next(((note.get("cpu", 0), note.get("queued", 0)) for note in notes), (0, 0))


def costs_of_starting(loader: LoaderTrace, starts: pl.DataFrame, actors: int) -> dict[str, Records]:
    """The simulation starts so many `actors` in each epoch. The rest of an epoch's lead is left to the other costs."""
    epochs = loader.epochs.filter(loader.is_in_a_begun_epoch, pl.col("batches") > 0)
    if epochs.is_empty():
        return {}
    first, *later = (leads(loader).inside(epochs) / 1e9).to_list()
    start_up, cores = _start_up(loader, starts.filter("is_an_actor")), len(loader.main.cores or ()) or 1
    simulated = start_up.blocked + start_up.cpu * max(1.0, actors / cores) if actors else 0.0
    # Where there was only one epoch, the next would be spared the start of the processes that run tasks.
    once = (Intervals.of(starts.filter(~pl.col("is_an_actor"))) & leads(loader)).seconds
    each_epoch = max(0.0, (float(np.median(later)) if later else first - once) - simulated)
    stopping = seconds_in(loader.of_kind("wait").filter(outcome="exhausted")) / epochs.height
    return {
        "start-up": Records("startup", start_up),
        "prepare": Records("setup", Work(blocked=each_epoch + stopping)),
        "first-use": Records("setup", Work(blocked=max(0.0, first - simulated - each_epoch))),
    }


def _start_up(loader: LoaderTrace, actors: pl.DataFrame) -> Work:
    """Of a further worker. Even one that was there before the loop needed it has shown the CPU time that it took."""
    inits = loader.of_kind("worker_init").select("process", more_cpu="cpu", more_queued="queued", built=LENGTH)
    if actors.is_empty():
        used = [_used_to_start(process)[0] / 1e9 for process in loader.workers]
        return Work(float(np.median(used or [0])), seconds_in(inits, pl.col("built")) / max(1, inits.height))
    cpu, queued = (pl.col(name) + pl.col(f"more_{name}").fill_null(0) for name in ("cpu", "queued"))
    parts = actors.join(inits, on="process", how="left").select(
        cpu=pl.min_horizontal(cpu, LENGTH), blocked=(LENGTH - cpu - queued).clip(0)
    )
    return Work(*parts.median().row(0)).times(1e-9)
