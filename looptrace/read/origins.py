"""Whose code each frame is, and which frame of a stack the user would look at first."""

from typing import NamedTuple

import polars as pl

from looptrace import plugins
from looptrace.packages import package_of
from looptrace.read.tables import Capture

_PLUMBING = ("multiprocessing", "threading", "concurrent", "runpy")
_PRIVATE = r"(^|\.)_[^_][^.]*$|<locals>"
_WRAPPERS = r"/torch/utils/data/dataset\.py$"


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    package: str | None
    """None for the user's own code."""
    is_machinery: bool = False
    is_a_librarys_work: bool = False
    """It is a library's, and does more than run a loader or a thread, or pass an index on."""

    @property
    def owner(self) -> str:
        """A method's class. It is empty for a function, and under Python 3.10, which records no classes."""
        return "" if "<" in self.function else self.function.rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.function.rpartition(".")[2]


def _is_machinery() -> pl.Expr:
    """Whether a frame is in the part of a library that runs its loaders."""
    return pl.col("file").str.contains("|".join(filter(None, (each.loader_files for each in plugins.installed()))))


def _is_a_librarys_work() -> pl.Expr:
    is_plumbing = _is_machinery() | pl.col("package").is_in(_PLUMBING) | pl.col("file").str.contains(_WRAPPERS)
    return pl.col("package").is_not_null() & ~is_plumbing


def _process_start() -> pl.Expr:
    """The depth at which a forked process's own frames begin."""
    is_start = pl.col("file").str.ends_with("/multiprocessing/process.py") & pl.col("function").str.ends_with("run")
    return pl.col("depth").filter(is_start).max()


def _loaders_call() -> pl.Expr:
    """The depth of the innermost frame in which a loader calls the user's code."""
    names = [name for library in plugins.installed() for name in library.entry_functions]
    return pl.col("depth").filter(_is_machinery() & pl.col("function").str.split(".").list.last().is_in(names)).max()


def from_the_loaders_call(frames: pl.DataFrame) -> pl.DataFrame:
    """Without the frames that led to the loader, which in a forked worker are its parent's."""
    return frames.filter(pl.col("depth") >= _loaders_call().fill_null(0).over("stack"))


def with_packages(frames: pl.DataFrame, libraries: tuple[str, ...]) -> pl.DataFrame:
    packages = {file: package_of(file, libraries) for file in frames["file"].unique()}
    return frames.with_columns(package=pl.col("file").replace_strict(packages, default=None, return_dtype=pl.String))


def call_paths(capture: Capture, stacks: pl.Series) -> dict[int, tuple[Frame, ...]]:
    """The frames of each of these stacks, outermost first."""
    frames = with_packages(capture.frames.filter(pl.col("stack").is_in(stacks.unique().implode())), capture.libraries)
    frames = frames.with_columns(is_machinery=_is_machinery(), is_a_librarys_work=_is_a_librarys_work())
    distinct = frames.select(Frame._fields).unique()
    known = [Frame(*row) for row in distinct.iter_rows()]
    numbered = frames.join(distinct.with_row_index("frame"), on=["file", "line", "function"], maintain_order="left")
    paths = numbered.group_by("stack").agg("frame").iter_rows()
    return {stack: tuple(known[frame] for frame in path) for stack, path in paths}


def leading_frames(capture: Capture) -> pl.DataFrame:
    """For each stack: file, line, function, depth, is_own, and inside, the library call directly beneath that frame.

    It is the user's innermost frame. But the user's `for batch in loader` is also beneath every sample, even in a
    forked worker, which keeps its parent's frames. So where a loader has called a library's dataset and none of the
    user's code, it is the outermost frame of that library. `floor` is the depth of that call, or of the start of a
    forked process, if there is one.
    """
    depth, is_own = pl.col("depth"), pl.col("package").is_null()
    frames = with_packages(capture.frames, capture.libraries).with_columns(
        is_own=is_own,
        own=depth.filter(is_own).max().over("stack"),
        floor=pl.max_horizontal(_loaders_call(), _process_start()).over("stack"),
    )
    floor = pl.col("floor").fill_null(-1)
    chosen = pl.coalesce(
        pl.when(pl.col("own") > floor).then("own"),
        depth.filter(_is_a_librarys_work() & (depth > floor)).min().over("stack"),
        depth.filter(_is_machinery() & (depth >= floor)).max().over("stack"),
        depth.max().over("stack"),
    )
    call = pl.when(~is_own).then(pl.format("{}: {}", "package", "function"))
    # Past a library's own wrappers, to the first name that its user would know.
    known = pl.when(~pl.col("function").str.contains(_PRIVATE) | (pl.col("package") == "importlib")).then(call)
    inside = pl.coalesce(known.shift(-1).backward_fill(), call.shift(-1)).over("stack")
    frames = frames.with_columns(chosen=chosen, inside=inside)
    leading = frames.filter(depth == pl.col("chosen"))
    return leading.select("stack", "file", "line", "function", "is_own", "inside", "depth", "floor")
