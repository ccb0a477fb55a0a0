"""Whose code each frame is, and which frame of a stack the user would look at first."""

import re

import polars as pl

from looptrace.model.tables import Capture

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/]+?)(?:\.py$|/(dali/)?)")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.\d+t?/([^/]+?)(?:\.py$|/)|<frozen (\w+)")
_NOTEBOOK_OR_PROMPT = ("<stdin>", "<ipython-input", "<python-input")
# What runs a loader and calls its dataset, and what starts processes and threads.
_MACHINERY = (
    r"/torch/utils/data/(dataloader\.py|_utils/)|/torchdata/stateful_dataloader/"
    r"|/nvidia/dali/(_multiproc/|pipeline\.py|external_source\.py|_utils/external_source_impl\.py|plugin/)"
)
_CALLS_USERS_CODE = r"(^|\.)(fetch|_worker_loop|worker|get_batch|_next_index)$"
_PLUMBING = ("multiprocessing", "threading", "concurrent", "runpy")
_WRAPPERS = r"/torch/utils/data/dataset\.py$"


def package_of(file: str) -> str | None:
    """The top-level package or module of a library's file, and None for the user's own."""
    if installed := _INSTALLED.match(file):
        return "nvidia.dali" if installed[1] == "nvidia" and installed[2] else installed[1]
    if standard := _STANDARD.match(file):
        return standard[1] or standard[2]
    # Such as the methods that dataclasses write, and the `-c` with which multiprocessing starts a process.
    return "generated code" if file.startswith("<") and not file.startswith(_NOTEBOOK_OR_PROMPT) else None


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
    is_machinery = pl.col("file").str.contains(_MACHINERY)
    is_loaders_call = is_machinery & pl.col("function").str.contains(_CALLS_USERS_CODE)
    is_library = ~is_own & ~is_machinery & ~pl.col("package").is_in(_PLUMBING) & ~pl.col("file").str.contains(_WRAPPERS)
    frames = with_packages(capture.frames).with_columns(
        is_own=is_own,
        own=depth.filter(is_own).max().over("stack"),
        called=depth.filter(is_loaders_call).max().over("stack"),
    )
    floor = pl.col("called").fill_null(-1)
    chosen = pl.coalesce(
        pl.when(pl.col("own") > floor).then("own"),
        depth.filter(is_library & (depth > floor)).min().over("stack"),
        depth.filter(is_machinery & (depth >= floor)).max().over("stack"),
        depth.max().over("stack"),
    )
    call = pl.when(~is_own).then(pl.format("{}: {}", "package", "function"))
    frames = frames.with_columns(chosen=chosen, inside=call.shift(-1).over("stack"))
    return frames.filter(depth == pl.col("chosen")).select("stack", "file", "line", "function", "is_own", "inside")
