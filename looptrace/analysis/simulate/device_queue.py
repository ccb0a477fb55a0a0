"""The GPU in the replay: it works through the steps in order, and the host may be ahead of it."""

from collections.abc import Callable

import numpy as np
import polars as pl

from looptrace.analysis.device import is_timed_on_the_device, starved, utilisation
from looptrace.analysis.simulate.engine import Activity, Engine, Pool, Queue, Signal
from looptrace.model.trace import LoaderTrace

_MARKEDLY = 0.8
_EDGES = (("began", "got"), ("done", "left"))  # of a step on the device, and on the host


def with_device(lines: pl.DataFrame, loaders: list[LoaderTrace]) -> pl.DataFrame:
    """Adds each step's time on the `device`, when it `began` and was `done` there, and how far the device had got as
    the host left that step: `behind` by so many steps, and `lead` seconds into one."""
    if not any(map(is_timed_on_the_device, loaders)):
        return lines
    steps = pl.concat(loader.of_kind("device_step") for loader in loaders).unique(["loader", "epoch", "batch"])
    steps = steps.select("loader", "epoch", "batch", began="start", done="end", device=pl.col("value") / 1e9)
    lines = lines.join(steps, on=["loader", "epoch", "batch"], how="left", maintain_order="left")
    began, done = (lines[own].fill_null(lines[host]).cum_max().to_numpy() for own, host in _EDGES)
    left = lines["left"].to_numpy()
    reached = np.clip(np.searchsorted(began, left, "right") - 1, 0, np.arange(lines.height))
    share = np.clip((left - began[reached]) / np.maximum(1, (done - began)[reached]), 0, 1)
    lines = lines.with_columns(began=began, done=done, behind=np.arange(lines.height) - reached, lead=share)
    is_known = pl.col("device").is_not_null() & (pl.col("left") > pl.col("got"))
    known = (pl.when(is_known).then(name) for name in ("device", "behind", "lead"))
    lines = lines.with_columns(part.fill_null(part.median().over("loader")).fill_null(0) for part in known)
    return lines.with_columns(pl.col("behind").cast(pl.Int64), pl.col("lead") * pl.col("device"))


def without_waits_for_the_device(lines: pl.DataFrame, loaders: list[LoaderTrace]) -> pl.DataFrame:
    """A host that waits for its device may spin, which looks like work. Its own work is no more than the device did
    meanwhile or, if it was steps ahead, than its quickest step."""
    if "device" not in lines.columns:
        return lines
    host = pl.col("cpu") + pl.col("blocked")
    quickest = host.filter(pl.col("left") > pl.col("got")).min().over("loader")
    own = (pl.when(pl.col("behind") == 0).then("lead").otherwise(quickest) / host).fill_nan(0).fill_null(0).clip(0, 1)
    lines = lines.with_columns(pl.col("cpu", "blocked") * own, spins=(pl.col("cpu") / host).fill_nan(0))
    # Events cannot see a device that idles inside a step, for a host that is slow to launch its kernels. NVML can.
    main = max(loaders, key=lambda loader: loader.seconds)
    by_events = 1 - (starved(main) & main.working_time).seconds / max(main.working_time.seconds, 1e-9)
    if (busy := utilisation(main)) is not None and busy < _MARKEDLY * by_events:
        lines = lines.with_columns(pl.col("device", "lead") * busy / by_events)
    return lines


class DeviceQueue:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._launched = engine, Queue[Activity](engine)
        self._reached: list[Signal] = []
        engine.start(self._work())

    def launch(self, lead: float, rest: float, meet: Callable[[], Signal] | None) -> None:
        """Ranks meet on their devices, so a host that is ahead of its own does not feel it."""

        def step(reached: Signal) -> Activity:
            yield lead
            if meet:
                yield meet()
            self._engine.set(reached)
            yield rest

        self._reached.append(Signal())
        self._launched.put(step(self._reached[-1]))

    def catch_up(self, behind: int, spins: float, cores: Pool) -> Activity:
        """The host gets no further ahead than it did in the run."""
        if behind < len(self._reached):
            cores.rivals += spins
            yield self._reached[-1 - behind]
            cores.rivals = max(0.0, cores.rivals - spins)

    def _work(self) -> Activity:
        while True:
            yield from (yield from self._launched.take())
