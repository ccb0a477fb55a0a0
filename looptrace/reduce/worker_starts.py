"""What starting and stopping a worker process typically costs, for a run that had none to measure."""

import polars as pl

from looptrace.profile.graph import Work
from looptrace.reduce.sums import Records, seconds_in
from looptrace.reduce.trace import LoaderTrace

EXIT_SHARE = 0.2
"""How long tearing modules down takes, against importing them."""

_IMPORTS_S = 2.0  # for a framework such as torch
_FORK_S, _FORK_S_PER_BYTE = 0.003, 12e-12


def typical_starts(loader: LoaderTrace) -> dict[str, Records]:
    """A fork's cost grows with the process's memory. Any other start imports the script's modules again."""
    fork = Work(_FORK_S + _FORK_S_PER_BYTE * loader.gauges.peak("resident", loader.main.id))
    starting = {"spawn": fork.times(1.3), "start-up": fork.times(2), "shut-down": fork.times(2)}
    if loader.facts.get("start_method") not in (None, "fork"):
        imports = Work(_import_seconds(loader))
        starting |= {"start-up": imports, "shut-down": imports.times(EXIT_SHARE)}
    return {name: Records("startup", work, True) for name, work in starting.items()}


def _import_seconds(loader: LoaderTrace) -> float:
    """What the main process spent on imports before its first epoch, by its stacks."""
    stacks, frames = loader.capture.stacks.filter(pl.col("process") == loader.main.id), loader.capture.frames
    importing = frames.filter(pl.col("file").str.contains("importlib._bootstrap", literal=True))["stack"].implode()
    is_early = pl.col("time") < loader.in_epochs.start.min(initial=loader.capture.end)
    return seconds_in(stacks.filter(is_early, pl.col("stack").is_in(importing)), pl.col("weight")) or _IMPORTS_S
