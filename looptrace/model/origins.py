"""Whose code each frame is, and which frame of a stack the user would look at first."""

import polars as pl

from looptrace.model.tables import Capture
from looptrace.packages import package_of

# What runs a loader and calls its dataset, and what starts processes and threads.
_MACHINERY = (
    r"/torch/utils/data/(dataloader\.py|_utils/)|/torchdata/(stateful_dataloader|nodes)/|/grain/_src/"
    r"|/nvidia/dali/(_multiproc/|pipeline\.py|external_source\.py|_utils/external_source_impl\.py|plugin/)"
)
_CALLS_USERS_CODE = r"(^|\.)(fetch|_worker_loop|worker|get_batch|_next_index|_getitem|_apply_udf)$"
_PLUMBING = ("multiprocessing", "threading", "concurrent", "runpy")
_PRIVATE = r"(^|\.)_[^_][^.]*$|<locals>"
_WRAPPERS = r"/torch/utils/data/dataset\.py$"


_is_machinery = pl.col("file").str.contains(_MACHINERY)
_loaders_call = pl.col("depth").filter(_is_machinery & pl.col("function").str.contains(_CALLS_USERS_CODE)).max()


def from_the_loaders_call(frames: pl.DataFrame) -> pl.DataFrame:
    """Without the frames that led to the loader, which in a forked worker are its parent's."""
    return frames.filter(pl.col("depth") >= _loaders_call.fill_null(0).over("stack"))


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
        ~is_own & ~_is_machinery & ~pl.col("package").is_in(_PLUMBING) & ~pl.col("file").str.contains(_WRAPPERS)
    )
    frames = with_packages(capture.frames).with_columns(
        is_own=is_own,
        own=depth.filter(is_own).max().over("stack"),
        called=_loaders_call.over("stack"),
    )
    floor = pl.col("called").fill_null(-1)
    chosen = pl.coalesce(
        pl.when(pl.col("own") > floor).then("own"),
        depth.filter(is_library & (depth > floor)).min().over("stack"),
        depth.filter(_is_machinery & (depth >= floor)).max().over("stack"),
        depth.max().over("stack"),
    )
    call = pl.when(~is_own).then(pl.format("{}: {}", "package", "function"))
    # Past a library's own wrappers, to the first name that its user would know.
    known = pl.when(~pl.col("function").str.contains(_PRIVATE) | (pl.col("package") == "importlib")).then(call)
    inside = pl.coalesce(known.shift(-1).backward_fill(), call.shift(-1)).over("stack")
    frames = frames.with_columns(chosen=chosen, inside=inside)
    return frames.filter(depth == pl.col("chosen")).select("stack", "file", "line", "function", "is_own", "inside")
