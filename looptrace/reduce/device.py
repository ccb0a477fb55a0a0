"""What a loader's waits cost the GPU, by its own events, with NVML as a second witness."""

import polars as pl

from looptrace.profile.evidence import Device
from looptrace.profile.loader import once_per_loader
from looptrace.read.intervals import Intervals, charge
from looptrace.reduce.sums import LENGTH
from looptrace.reduce.trace import LoaderTrace

_LEAST_MEASURED = 0.5  # of the batches


def uses_gpu(loader: LoaderTrace) -> bool:
    """Or any other device that works through a queue while the host runs ahead."""
    on_device = loader.of_kind("operator")["stage"].is_in(["mixed", "gpu"]).any()
    signs = (note.get("uses_cuda") or note["topic"] in ("device", "accelerator") for note in loader.main.notes)
    return bool(on_device) or any(signs)


def is_timed_on_the_device(loader: LoaderTrace) -> bool:
    return loader.of_kind("device_step").height >= max(1, _LEAST_MEASURED * loader.delivered.height)


@once_per_loader
def starved(loader: LoaderTrace) -> Intervals:
    """The loop's wait, less the start of each wait for which the device still had work queued.

    Waits before the first that was timed count in full. Later ones that were not, such as the last few, are taken to
    be like the rest.
    """
    if not is_timed_on_the_device(loader):
        return loader.waiting
    idle = loader.of_kind("device_wait").select("epoch", "batch", idle=LENGTH).unique(["epoch", "batch"])
    waits = loader.of_kind("wait").with_columns(batch=pl.when(pl.col("outcome") == "done").then("batch"))
    waits = waits.join(idle, on=["epoch", "batch"], how="left", nulls_equal=True, maintain_order="left")
    hidden = (LENGTH - pl.col("idle")).clip(0)
    usual = LENGTH * (hidden.sum() / LENGTH.filter(hidden.is_not_null()).sum()).fill_nan(0)
    hidden = hidden.fill_null(usual * hidden.is_not_null().cum_max()).cast(pl.Int64)
    return loader.waiting - Intervals.of(waits.select("start", end=pl.col("start") + hidden))


def device_of(loader: LoaderTrace) -> Device | None:
    if not uses_gpu(loader) and not is_timed_on_the_device(loader):
        return None
    time = loader.working_time
    return Device(
        library=next((note["library"] for note in loader.main.notes if note["topic"] == "accelerator"), "CUDA"),
        is_timed=is_timed_on_the_device(loader),
        utilisation=utilisation(loader),
        busy_by_events=1 - (starved(loader) & time).seconds / max(time.seconds, 1e-9),
    )


def utilisation(loader: LoaderTrace) -> float | None:
    """By NVML, of this loop's own GPU. A rank that waits in a collective reads 100%, so ranks have no figure."""
    ranks = {each.rank for each in loader.capture.loaders}
    if not uses_gpu(loader) or len(ranks) > 1 or (loader.facts.get("world_size") or 1) > 1:
        return None
    readings, time = loader.gauges.readings("gpu_busy", None), loader.working_time
    if readings["name"].n_unique() != 1 or not time.seconds:
        return None
    levels = readings.select("value", start="time", end=pl.col("time").shift(-1, fill_value=loader.capture.end))
    return charge(time, [Intervals.of(levels, {"busy": pl.col("value") / 100})]).get("busy", 0.0) / time.seconds
