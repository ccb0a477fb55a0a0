"""Sampled stacks in speedscope's file format, as one profile for each stage of each loader."""

import json
import os
from typing import IO, Any

import polars as pl

import looptrace
from looptrace.read import Capture
from looptrace.read.stack_stages import STAGES, staged
from looptrace.report.flames import UNREAD, paths_of
from looptrace.report.selection import Stretch


def write_speedscope(capture: Capture, window: Stretch, file: IO[bytes]) -> None:
    found = paths_of(capture, staged(capture).filter(pl.col("time").is_between(*window)))
    # speedscope shows only a frame's name until it is pointed at, so the line goes into the name too.
    frames: list[dict[str, Any]] = [
        {"name": f"{function} ({os.path.basename(path)}:{line})", "file": path, "line": line}
        for path, line, function, _ in found.frames.iter_rows()
    ]
    paths = [path or [len(frames)] for path in found.paths]
    stacks = found.stacks.sort(pl.col("stage").cast(pl.Enum(STAGES)), "loader", "process", "tid", "time")
    profiles = [
        {
            "type": "sampled",
            "name": _name(capture, part["stage"][0], part["loader"][0]),
            "unit": "nanoseconds",
            "startValue": 0,
            "endValue": part["weight"].sum(),
            "samples": [paths[path] for path in part["path"]],
            "weights": part["weight"].to_list(),
        }
        for part in stacks.partition_by("stage", "loader")
    ]
    content = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": capture.folder.resolve().name,
        "exporter": f"looptrace {looptrace.__version__}",
        "shared": {"frames": [*frames, {"name": UNREAD}]},
        "profiles": profiles,
    }
    file.write(json.dumps(content, separators=(",", ":")).encode())


def _name(capture: Capture, stage: str, loader_id: int | None) -> str:
    if loader_id is None:
        return stage
    loader = capture.loaders[loader_id]
    rank = f", rank {loader.rank}" if any(other.rank for other in capture.loaders) else ""
    return f"{stage}: {loader.name}{rank}"
