"""The launchers' sampled stacks, as one table of stacks and one of their frames."""

import numpy as np
import polars as pl

from looptrace.format import FRAME_FIELDS, STACK_FIELDS, State
from looptrace.format.kernel import OUTSIDE_THE_GIL
from looptrace.packages import OWN_FILE
from looptrace.read.files import STACK, CaptureFile, Records, joined
from looptrace.read.intervals import Times
from looptrace.read.launches import Source
from looptrace.read.processes import Roster
from looptrace.read.stretches import Stretches
from looptrace.read.tables import FRAMES_SCHEMA, STACKS_SCHEMA, STATE

_STATES = dict(zip(map(int, State), STATE.categories, strict=True))
_FUNCTIONS = {"function_id": pl.Int64, "file": pl.String, "function": pl.String, "first_line": pl.Int32}


def read_stacks(
    sources: list[Source], roster: Roster, processes: list[int], stretches: Stretches, most: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Of these processes. Beyond `most` stacks a random share is kept, each of which weighs that much more."""
    stacks, frames = [pl.DataFrame(schema=STACKS_SCHEMA)], [pl.DataFrame(schema=FRAMES_SCHEMA)]
    numbered = 0
    for source in (source for source in sources if source.survey.stacks):
        own = _stacks(source, roster, processes, stretches, most)
        renumbered = pl.when(pl.col("stack") > 0).then(pl.col("stack") + numbered).otherwise(0).alias("stack")
        stacks.append(own.with_columns(renumbered).cast(pl.Schema(STACKS_SCHEMA)))
        used = _frames(source.file, own["stack"].unique().to_numpy())
        frames.append(used.with_columns(renumbered).cast(pl.Schema(FRAMES_SCHEMA)))
        numbered += len(source.file.frames)
    return pl.concat(stacks).sort("time", maintain_order=True), pl.concat(frames)


def _stacks(source: Source, roster: Roster, processes: list[int], stretches: Stretches, most: float) -> pl.DataFrame:
    file, random = source.file, np.random.default_rng(0)
    pids, shift = [roster.processes[process].pid for process in processes], roster.shifts[file.host]
    chunks: list[Records] = []
    share = 1.0
    for chunk in source.stacks():
        is_wanted = np.isin(chunk["pid"], pids) & (stretches.weight_at(chunk["time"] + shift) > 0)
        chunks.append(chunk[is_wanted & (random.random(len(chunk)) < share)])
        while sum(map(len, chunks)) > most:
            chunks, share = [kept[random.random(len(kept)) < 0.5] for kept in chunks], share / 2
    records = joined(chunks, STACK)
    columns = {name: records[name].astype(np.int64) for name in STACK_FIELDS}
    columns["time"] += shift
    columns["weight"] = (columns["weight"] * stretches.weight_at(columns["time"]) / share).astype(np.int64)
    stacks = pl.DataFrame(columns).with_columns(roster.owners(file, columns["pid"], columns["time"]))
    names = {note["id"]: note["name"] for note in file.about("blocker")}
    blocker = pl.col("blocked_on").replace_strict(names, default=None, return_dtype=pl.String)
    return stacks.filter(pl.col("process").is_in(processes)).select(
        "time",
        "process",
        "tid",
        "weight",
        pl.col("state").replace_strict(_STATES, return_dtype=STATE),
        pl.when(blocker != OUTSIDE_THE_GIL).then(blocker),
        "stack",
        is_outside_the_gil=blocker.eq_missing(OUTSIDE_THE_GIL),
    )


def _frames(file: CaptureFile, stacks: Times) -> pl.DataFrame:
    """The file has a tree, in which a stack is its innermost node. Here each stack gets a row for every frame."""
    parents = np.append(0, file.frames["parent"])
    nodes = stacks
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
