"""`looptrace.metrics`: flat numbers for an experiment tracker, from what the loop's own process has seen."""

import os
import re
from time import monotonic_ns

from looptrace.capture import session


class Meter:
    """One loader's running totals since they were last read."""

    __slots__ = ("batches", "device_idle", "name", "samples", "waited")

    def __init__(self, title: str, file: str, line: int) -> None:
        # MLflow allows the fewest characters in a name.
        self.name = re.sub(r"[^\w.-]+", "_", f"{title}-{os.path.basename(file)}-{line}", flags=re.ASCII)
        self.batches = self.samples = self.waited = 0
        self.device_idle: int | None = None


def metrics() -> dict[str, float]:
    """What loading has cost since the last call, or since the first loader began. Empty when nothing is traced."""
    if not (recorder := session.recorder()) or not (meters := recorder.shared.get("meters")):
        return {}
    now, since = monotonic_ns(), recorder.shared["metered_since"]
    recorder.shared["metered_since"], seconds = now, max(now - since, 1) / 1e9
    active = [meter for meter in meters.values() if meter.batches or meter.waited]
    found = _figures("looptrace", active, seconds)
    for meter in active:
        found |= _figures(f"looptrace/{meter.name}", [meter], seconds) if len(meters) > 1 else {}
        meter.batches = meter.samples = meter.waited = 0
        meter.device_idle = None
    return found


def _figures(prefix: str, meters: list[Meter], seconds: float) -> dict[str, float]:
    waited = sum(meter.waited for meter in meters) / 1e9
    figures = {
        "batches": float(sum(meter.batches for meter in meters)),
        "samples_per_second": sum(meter.samples for meter in meters) / seconds,
        "wait_seconds": waited,
        "wait_fraction": min(1.0, waited / seconds),
    }
    if idle := [meter.device_idle for meter in meters if meter.device_idle is not None]:
        figures["device_wait_fraction"] = min(1.0, sum(idle) / 1e9 / seconds)
    return {f"{prefix}/{name}": value for name, value in figures.items()}
