"""What the launcher read from outside, of some processes and of their machine."""

import numpy as np
import polars as pl

from looptrace.read.intervals import Intervals, Times
from looptrace.read.tables import Capture, Process


class Gauges:
    """A `process` of None stands for the machine."""

    def __init__(self, capture: Capture, main: Process, workers: list[Process]) -> None:
        is_our_machine = pl.col("process").is_null() & (pl.col("launch") == main.launch)
        is_ours = pl.col("process").is_in([process.id for process in (main, *workers)]) | is_our_machine
        self._readings = capture.readings.filter(is_ours).partition_by("gauge", "process", as_dict=True)
        self._no_readings = capture.readings.clear()

    def readings(self, gauge: str, process: int | None) -> pl.DataFrame:
        return self._readings.get((gauge, process), self._no_readings)

    def series(self, gauge: str, process: int | None) -> tuple[Times, Times]:
        """Times and values."""
        readings = self.readings(gauge, process)
        return readings["time"].to_numpy(), readings["value"].to_numpy()

    def peak(self, gauge: str, process: int | None) -> float:
        return float(self.series(gauge, process)[1].max(initial=0))

    def growth(self, gauge: str, process: int | None, during: Intervals) -> float | None:
        """How much a running total rose in the given time, interpolating between the launcher's visits."""
        times, values = self.series(gauge, process)
        visits = times if process is None else self.series("threads", process)[0]
        if not len(times) or len(visits) < 2:
            return None
        totals = values[np.maximum(np.searchsorted(times, visits, "right") - 1, 0)]
        return float((np.interp(during.end, visits, totals) - np.interp(during.start, visits, totals)).sum())
