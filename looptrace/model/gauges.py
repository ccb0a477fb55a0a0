"""What the launcher read from outside, of some processes and of their machine."""

import numpy as np
import polars as pl

from looptrace.model.intervals import Intervals
from looptrace.model.tables import Capture, Process


class Gauges:
    """A `process` of None stands for the machine."""

    def __init__(self, capture: Capture, main: Process, workers: list[Process]) -> None:
        is_our_machine = pl.col("process").is_null() & (pl.col("launch") == main.launch)
        is_ours = pl.col("process").is_in([process.id for process in (main, *workers)]) | is_our_machine
        self._readings = capture.readings.filter(is_ours).partition_by("gauge", "process", as_dict=True)
        self._no_readings = capture.readings.clear()

    def readings(self, gauge: str, process: int | None) -> pl.DataFrame:
        return self._readings.get((gauge, process), self._no_readings)

    def peak(self, gauge: str, process: int | None) -> float:
        return float(self.readings(gauge, process)["value"].to_numpy().max(initial=0))

    def growth(self, gauge: str, process: int | None, during: Intervals) -> float | None:
        """How much a running total rose in the given time, interpolating between the launcher's visits."""
        readings = self.readings(gauge, process)
        visits = self.readings("threads", process) if process is not None else readings
        if readings.is_empty() or visits.height < 2:
            return None
        times = visits["time"].to_numpy()
        latest = np.maximum(np.searchsorted(readings["time"].to_numpy(), times, "right") - 1, 0)
        totals = readings["value"].to_numpy()[latest]
        return float((np.interp(during.end, times, totals) - np.interp(during.start, times, totals)).sum())
