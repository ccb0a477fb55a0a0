"""The launchers' sampled stacks, as one table of stacks and one of their frames."""

import numpy as np
import polars as pl

from looptrace.format import FRAME_FIELDS, STACK_FIELDS, State
from looptrace.model.processes import Roster
from looptrace.model.reader import CaptureFile
from looptrace.model.tables import FRAMES_SCHEMA, STACKS_SCHEMA, STATE
from looptrace.packages import OWN_FILE

_STATES = dict(zip(map(int, State), STATE.categories, strict=True))
_FUNCTIONS = {"function_id": pl.Int64, "file": pl.String, "function": pl.String, "first_line": pl.Int32}


def read_stacks(files: list[CaptureFile], roster: Roster) -> tuple[pl.DataFrame, pl.DataFrame]:
    stacks, frames = [pl.DataFrame(schema=STACKS_SCHEMA)], [pl.DataFrame(schema=FRAMES_SCHEMA)]
    numbered = 0
    for file in files:
        if len(file.stacks):
            renumbered = pl.when(pl.col("stack") > 0).then(pl.col("stack") + numbered).otherwise(0).alias("stack")
            stacks.append(_stacks(file, roster).with_columns(renumbered).cast(pl.Schema(STACKS_SCHEMA)))
            frames.append(_frames(file).with_columns(renumbered).cast(pl.Schema(FRAMES_SCHEMA)))
            numbered += len(file.frames)
    return pl.concat(stacks).sort("time", maintain_order=True), pl.concat(frames)


def _stacks(file: CaptureFile, roster: Roster) -> pl.DataFrame:
    stacks = pl.DataFrame({name: file.stacks[name].astype(np.int64) for name in STACK_FIELDS})
    stacks = stacks.with_columns(pl.col("time") + roster.shifts[file.host])
    # Which process had a pid is settled once for each second, which is far quicker than pids come round again.
    stacks = stacks.with_columns(second=pl.col("time") // 10**9)
    visits = stacks.group_by("pid", "second").agg(pl.col("time").min())
    owners = [roster.find(file, pid, time) for pid, _, time in visits.iter_rows()]
    visits = visits.select("pid", "second", process=pl.Series([owner and owner.id for owner in owners], dtype=pl.Int32))
    names = {note["id"]: note["name"] for note in file.about("blocker")}
    return stacks.join(visits.drop_nulls(), on=["pid", "second"], maintain_order="left").select(
        "time",
        "process",
        "tid",
        "weight",
        pl.col("state").replace_strict(_STATES, return_dtype=STATE),
        pl.col("blocked_on").replace_strict(names, default=None, return_dtype=pl.String),
        "stack",
    )


def _frames(file: CaptureFile) -> pl.DataFrame:
    """The file has a tree, in which a stack is its innermost node. Here each stack gets a row for every frame."""
    parents = np.append(0, file.frames["parent"])
    stacks = nodes = np.unique(file.stacks["stack"])
    levels = [np.empty((3, 0), np.int64)]
    while (is_left := nodes > 0).any():
        stacks, nodes = stacks[is_left], nodes[is_left]
        levels.append(np.stack([stacks, nodes, np.full(len(nodes), len(levels))]))
        nodes = parents[nodes]
    paths = pl.DataFrame(dict(zip(("stack", "id", "height"), np.concatenate(levels, axis=1), strict=True)))
    tree = pl.DataFrame({name: file.frames[name].astype(np.int64) for name in FRAME_FIELDS})
    rows = [(note["id"], note["file"], note["name"], note["first_line"]) for note in file.about("function")]
    functions = pl.DataFrame(rows, schema=_FUNCTIONS, orient="row").unique("function_id")
    shown = tree.rename({"function": "function_id"}).join(
        functions.filter(~pl.col("file").str.contains(OWN_FILE)), on="function_id"
    )
    return (
        paths.join(shown, on="id")
        .sort("stack", "height", descending=[False, True])
        .with_columns(depth=pl.int_range(pl.len()).over("stack"))
        .select(*FRAMES_SCHEMA)
    )
