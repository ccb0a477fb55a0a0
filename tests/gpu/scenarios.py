"""The training jobs that a GPU, or its stand-in, is put through. The most telling come first, in case time runs out."""

from typing import NamedTuple

BATCH_SIZE = 4
PROFILED = "UnderTheProfiler"  # ends the name of the loader whose kernels torch.profiler times


class Scenario(NamedTuple):
    """Times are milliseconds a batch."""

    workers: int
    loading: float
    device: float
    cause: str
    reruns: tuple[int, ...] = ()
    """Other numbers of workers, to measure untraced."""
    reads_loss_every: int | None = 1
    batches: int = 80
    style: str = "plain"
    pins: bool = True
    values_a_sample: int = 256
    computes: bool = False
    """Half of its loading is CPU work, if each worker has a core."""
    ranks: int = 1
    processes: int = 1
    """Those of its ranks that are really started. The last one's loader is the slow one."""


FEW_WORKERS, FAST_ENOUGH = "too-few-workers", "consumer-bound"
NEVER = {"reads_loss_every": None, "batches": 120}

SCENARIOS = {
    "LoadingBound": Scenario(1, 45, 15, FEW_WORKERS, (2, 4), batches=60),
    "SideStream": Scenario(0, 34, 24, FEW_WORKERS, (2,), 16, style="side stream"),
    "NeverSynchronises": Scenario(1, 12, 20, FAST_ENOUGH, (4,), **NEVER),
    # A thread that pins memory queries events, which would break the job's own capture.
    "Graphed": Scenario(0, 30, 15, FEW_WORKERS, (4,), 8, style="graph", pins=False),
    "Pinned": Scenario(2, 60, 20, FEW_WORKERS, (4,), values_a_sample=500_000),
    "SixteenWorkers": Scenario(16, 320, 8, FEW_WORKERS, (8, 24), batches=160, computes=True),
    "Compiled": Scenario(1, 30, 15, FEW_WORKERS, (4,), 8, style="compiled"),
    "DeviceBound": Scenario(2, 10, 30, FAST_ENOUGH),
    "HiddenByTheQueue": Scenario(0, 24, 32, FAST_ENOUGH, (2,), 40),
    "NeverSynchronisesAndStarves": Scenario(1, 25, 15, FEW_WORKERS, (4,), **NEVER),
    "OwnStream": Scenario(0, 20, 30, FAST_ENOUGH, (), 40, style="own stream"),
    "Prefetched": Scenario(0, 40, 20, FEW_WORKERS, (4,), 8, batches=60, style="prefetching thread"),
    # With a rank's variables and no peers, one GPU is enough to see the clocks tied on a stream of looptrace's own.
    "OneRankOfTwo": Scenario(1, 12, 20, FAST_ENOUGH, ranks=2, **NEVER | {"batches": 200}),
    "TwoRanks": Scenario(1, 30, 15, FEW_WORKERS, (4,), ranks=2, processes=2, **NEVER),
}
