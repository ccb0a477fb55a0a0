"""How much of the CPU time of a sample's helper threads was work.

An OpenMP pool, such as torch's, spins for some milliseconds after each operation in case another follows. One small
operation a sample therefore keeps all its threads on the CPU, though a worker's one thread would hardly be slower.
"""

import sys

import polars as pl

from looptrace.read.origins import with_packages
from looptrace.reduce.trace import LoaderTrace

_FEWEST_STACKS = 20
_GAIN_OF_A_POOL = 1 / 3  # how much longer such calls typically take on one thread, since much of them is Python
_SINGLE_THREADED = (*sys.stdlib_module_names, "PIL", "h5py", "pandas", "soundfile")


def helpers_useful_share(loader: LoaderTrace) -> float:
    """Less than 1 only if the helpers used more CPU time than fits in the calls that could have given them work."""
    loading, frames = loader.whole_time(loader.fetches), loader.capture.frames
    if loader.model.worker_count or (helpers := loading.with_helpers - loading.cpu) < 0.05 * loading.cpu:
        return 1.0
    stacks = loader.stacks.filter(pl.col("stage").is_in(["sample", "collate"]), pl.col("state") != "waiting-for-core")
    if stacks.height < _FEWEST_STACKS or not helpers:
        return 1.0
    innermost = with_packages(
        frames.filter(pl.col("depth") == pl.col("depth").max().over("stack")), loader.capture.libraries
    )
    alone = innermost.filter(pl.col("package").is_in(_SINGLE_THREADED))["stack"].implode()
    is_alone = pl.col("stack").is_in(alone) & (pl.col("state") == "running")
    share_alone = stacks.select(pl.col("weight").filter(is_alone).sum() / pl.col("weight").sum()).item()
    could_help = (1 - share_alone) * (loading.seconds - loading.queued)
    threads = loader.machine.get("physical_cores") or loader.machine.get("cores") or 1
    if helpers <= (threads - 1) * could_help:
        return 1.0
    # Their CPU time then says nothing of the work.
    return float(min(1.0, _GAIN_OF_A_POOL * could_help / helpers))
