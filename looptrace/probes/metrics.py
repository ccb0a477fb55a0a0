"""`looptrace.metrics`: flat numbers for an experiment tracker, from what the loop's own process has seen."""

import os
import re
from time import monotonic_ns
from typing import Any

from looptrace.record import session


class Meter:
    """One loader's running totals since they were last read."""

    __slots__ = ("batches", "device_idle", "loader", "name", "prefetched_wait", "samples", "waited")

    def __init__(self, loader: Any, title: str, file: str, line: int) -> None:
        # MLflow allows the fewest characters in a name.
        self.name = re.sub(r"[^\w.-]+", "_", f"{title}-{os.path.basename(file)}-{line}", flags=re.ASCII)
        self.loader = loader
        self.batches = self.samples = self.waited = self.prefetched_wait = 0
        self.device_idle: int | None = None

    @property
    def loops_wait(self) -> int:
        """Both waits are kept, since it takes a few batches to learn whether the thread that asks also trains."""
        return self.prefetched_wait if self.loader.is_prefetched else self.waited


def metrics() -> dict[str, float]:
    """What loading has cost since the last call, or since the first loader began. Empty when nothing is traced."""
    if not (recorder := session.recorder()) or not (meters := recorder.shared.get("meters")):
        return {}
    now, since = monotonic_ns(), recorder.shared["metered_since"]
    recorder.shared["metered_since"], seconds = now, max(now - since, 1) / 1e9
    active = [meter for meter in meters.values() if meter.batches or meter.loops_wait]
    found = _figures("looptrace", active, seconds)
    for meter in active:
        found |= _figures(f"looptrace/{meter.name}", [meter], seconds) if len(meters) > 1 else {}
        meter.batches = meter.samples = meter.waited = meter.prefetched_wait = 0
        meter.device_idle = None
    return found


def _figures(prefix: str, meters: list[Meter], seconds: float) -> dict[str, float]:
    waited = sum(meter.loops_wait for meter in meters) / 1e9
    figures = {
        "batches": float(sum(meter.batches for meter in meters)),
        "samples_per_second": sum(meter.samples for meter in meters) / seconds,
        "wait_seconds": waited,
        "wait_fraction": min(1.0, waited / seconds),
    }
    if idle := [meter.device_idle for meter in meters if meter.device_idle is not None]:
        figures["device_wait_fraction"] = min(1.0, sum(idle) / 1e9 / seconds)
    return {f"{prefix}/{name}": value for name, value in figures.items()}
