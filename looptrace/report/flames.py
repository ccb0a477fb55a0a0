"""Sampled stacks as flame graphs want them: each a path of frames, without those that say nothing of the work."""

from dataclasses import dataclass

import polars as pl

from looptrace.read import Capture
from looptrace.read.origins import from_the_loaders_call, with_packages

UNREAD = "(changed too fast to read)"

_IDENTITY = ["file", "line", "function"]


@dataclass(frozen=True)
class Paths:
    stacks: pl.DataFrame
    """The rows that were given, each with `path`, a place in `paths`."""
    paths: list[list[int]]
    """Places in `frames`, outermost first. Empty for a stack that could not be read."""
    frames: pl.DataFrame
    """file, line, function and package, which is null for the user's own code."""


def paths_of(capture: Capture, stacks: pl.DataFrame) -> Paths:
    frames = from_the_loaders_call(capture.frames.filter(pl.col("stack").is_in(stacks["stack"].unique().implode())))
    # Each import passes through half a dozen of importlib's frames. The first stands for them.
    is_importlib = pl.col("file").str.starts_with("<frozen importlib")
    frames = frames.filter(~(is_importlib & is_importlib.shift(fill_value=False).over("stack")))
    distinct = frames.select(_IDENTITY).unique(maintain_order=True).with_row_index("frame")
    numbered = frames.join(distinct, on=_IDENTITY, maintain_order="left")
    by_stack = dict(numbered.group_by("stack", maintain_order=True).agg("frame").iter_rows())
    places: dict[tuple[int, ...], int] = {(): 0}
    path_of = {stack: places.setdefault(tuple(path), len(places)) for stack, path in by_stack.items()}
    path = pl.col("stack").replace_strict(path_of, default=0, return_dtype=pl.Int64)
    named = with_packages(distinct.drop("frame"), capture.libraries)
    return Paths(stacks.with_columns(path=path), list(map(list, places)), named)
