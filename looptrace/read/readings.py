"""The launcher's samples of processes, threads and the machine."""

import numpy as np
import polars as pl

from looptrace.format import READING_FIELDS, Gauge
from looptrace.read.devices import gpus_by_thread
from looptrace.read.files import CaptureFile
from looptrace.read.processes import Roster
from looptrace.read.tables import GAUGE

_SCHEMA = {
    "time": pl.Int64,
    "launch": pl.Int32,
    "process": pl.Int32,
    "tid": pl.Int64,
    "gauge": GAUGE,
    "value": pl.Int64,
    "name": pl.String,
}


def read_readings(files: list[CaptureFile], roster: Roster) -> pl.DataFrame:
    """A gauge is written only when it changes, so each holds until its next reading."""
    frames = [_of_file(file, roster) for file in files if len(file.readings)]
    return pl.concat([pl.DataFrame(schema=_SCHEMA), *frames]).sort("time", maintain_order=True)  # type: ignore[arg-type]


def _others_gpus(file: CaptureFile, roster: Roster) -> list[int]:
    """By UUID, where the job's processes said which they use. Otherwise any that it could see may be its own."""
    ours = (gpus_by_thread(process) for process in roster.processes if process.launch == file.launch)
    used = {note["uuid"].removeprefix("GPU-") for notes in ours for note in notes.values() if note["uuid"]}
    gpus = file.about("gpu")
    return [g["number"] for g in gpus if not (g["uuid"].removeprefix("GPU-") in used if used else g["is_visible"])]


def _of_file(file: CaptureFile, roster: Roster) -> pl.DataFrame:
    frame = pl.DataFrame({name: file.readings[name].astype(np.int64) for name in READING_FIELDS})
    frame = frame.with_columns(pl.col("time") + roster.shifts[file.host])
    frame = frame.with_columns(roster.owners(file, frame["pid"].to_numpy(), frame["time"].to_numpy()))
    functions = {note["id"]: note.get("name") for note in file.about("subject")}
    function = pl.col("value").replace_strict(functions, default=None, return_dtype=pl.String)
    is_gpu = pl.col("gauge") == Gauge.GPU_BUSY.value
    frame = frame.filter(~is_gpu | ~(pl.col("tid") - 1).is_in(_others_gpus(file, roster)))
    return frame.select(
        "time",
        pl.lit(file.launch, pl.Int32).alias("launch"),
        "process",
        pl.when((pl.col("tid") != 0) & ~is_gpu).then("tid"),
        pl.col("gauge").replace_strict({gauge.value: gauge.name.lower() for gauge in Gauge}, return_dtype=GAUGE),
        "value",
        pl.when(pl.col("gauge") == Gauge.BLOCKED_IN.value)
        .then(function)
        .when(is_gpu)
        .then(pl.format("GPU {}", pl.col("tid") - 1))
        .alias("name"),
    )
