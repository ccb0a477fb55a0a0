"""Whose code each frame is, and which frame of a stack the user would look at first."""

import polars as pl

from looptrace import plugins
from looptrace.packages import package_of
from looptrace.read.tables import Capture

_PLUMBING = ("multiprocessing", "threading", "concurrent", "runpy")
_PRIVATE = r"(^|\.)_[^_][^.]*$|<locals>"
_WRAPPERS = r"/torch/utils/data/dataset\.py$"


def _is_machinery() -> pl.Expr:
    """Whether a frame is in the part of a library that runs its loaders."""
    return pl.col("file").str.contains("|".join(filter(None, (each.loader_files for each in plugins.installed()))))


def _loaders_call() -> pl.Expr:
    """The depth of the innermost frame in which a loader calls the user's code."""
    names = [name for library in plugins.installed() for name in library.entry_functions]
    return pl.col("depth").filter(_is_machinery() & pl.col("function").str.split(".").list.last().is_in(names)).max()


def from_the_loaders_call(frames: pl.DataFrame) -> pl.DataFrame:
    """Without the frames that led to the loader, which in a forked worker are its parent's."""
    return frames.filter(pl.col("depth") >= _loaders_call().fill_null(0).over("stack"))


def with_packages(frames: pl.DataFrame) -> pl.DataFrame:
    packages = {file: package_of(file) for file in frames["file"].unique()}
    return frames.with_columns(package=pl.col("file").replace_strict(packages, default=None, return_dtype=pl.String))


def leading_frames(capture: Capture) -> pl.DataFrame:
    """For each stack: file, line, function, is_own, and inside, the library call directly beneath that frame.

    It is the user's innermost frame. But the user's `for batch in loader` is also beneath every sample, even in a
    forked worker, which keeps its parent's frames. So where a loader has called a library's dataset and none of the
    user's code, it is the outermost frame of that library.
    """
    depth, is_own = pl.col("depth"), pl.col("package").is_null()
    is_library = (
        ~is_own & ~_is_machinery() & ~pl.col("package").is_in(_PLUMBING) & ~pl.col("file").str.contains(_WRAPPERS)
    )
    frames = with_packages(capture.frames).with_columns(
        is_own=is_own,
        own=depth.filter(is_own).max().over("stack"),
        called=_loaders_call().over("stack"),
    )
    floor = pl.col("called").fill_null(-1)
    chosen = pl.coalesce(
        pl.when(pl.col("own") > floor).then("own"),
        depth.filter(is_library & (depth > floor)).min().over("stack"),
        depth.filter(_is_machinery() & (depth >= floor)).max().over("stack"),
        depth.max().over("stack"),
    )
    call = pl.when(~is_own).then(pl.format("{}: {}", "package", "function"))
    # Past a library's own wrappers, to the first name that its user would know.
    known = pl.when(~pl.col("function").str.contains(_PRIVATE) | (pl.col("package") == "importlib")).then(call)
    inside = pl.coalesce(known.shift(-1).backward_fill(), call.shift(-1)).over("stack")
    frames = frames.with_columns(chosen=chosen, inside=inside)
    return frames.filter(depth == pl.col("chosen")).select("stack", "file", "line", "function", "is_own", "inside")
