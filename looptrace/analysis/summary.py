"""summary.json: the diagnosis for programs. Every other output is worded from it."""

from typing import Any

import polars as pl

from looptrace.analysis.notes import dali_threads, run_notes
from looptrace.model import Capture, Loader


def summarize(capture: Capture) -> dict[str, Any]:
    used = set(capture.spans["loader"].unique())
    loaders = [loader for loader in capture.loaders if loader.id in used]
    return {
        "schema_version": 1,
        "command": capture.job.get("command"),
        "exit_status": capture.job.get("status"),
        "stopped": bool(capture.job.get("stopped")),
        "seconds": capture.end / 1e9,
        "machine": capture.job.get("machine"),
        "notes": run_notes(capture, loaders),
        "loaders": [_loader(capture, loader) for loader in loaders],
    }


def _loader(capture: Capture, loader: Loader) -> dict[str, Any]:
    own = pl.col("loader") == loader.id
    delivered = capture.batches.filter(own, "delivered")
    seconds = capture.epochs.filter(own).select((pl.col("end") - pl.col("start")).sum()).item() / 1e9
    samples = int(delivered["size"].fill_null(loader.settings["batch_size"] or 1).sum())
    return {
        "id": loader.id,
        "name": loader.name,
        "kind": loader.kind,
        "rank": loader.rank,
        "settings": loader.settings,
        "samples": samples,
        "batches": delivered.height,
        "samples_per_second": samples / seconds if seconds else None,
        **({"dali_threads": dali_threads(capture, loader)} if loader.kind == "dali" else {}),
    }
