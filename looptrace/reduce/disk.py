"""How much a loader reads, and the point at which its reads began to miss the page cache."""

import numpy as np
import polars as pl

from looptrace.profile.evidence import DiskOnset, Reading
from looptrace.read.intervals import Intervals, Shares, Times
from looptrace.reduce.device import starved
from looptrace.reduce.sums import BLOCKED
from looptrace.reduce.trace import LoaderTrace

_LEAST_BYTES = 20e6  # Less may be only libraries being paged in.
_BINS, _FEWEST_BINS = 48, 3
_CACHED, _ON_DISK = 0.1, 0.4  # of the bytes a sample that the bins with the most take from the disk


def disk_onset(loader: LoaderTrace) -> DiskOnset | None:
    """None unless a stretch that read next to nothing from the disk was followed by one that read much."""
    batches = loader.delivered.filter(loader.steady.holds(loader.delivered["wait_end"]))
    if batches.is_empty() or loader.disk_bytes(loader.steady) < _LEAST_BYTES:
        return None
    got, samples = batches["wait_end"].to_numpy(), np.cumsum((batches["size"] * batches["weight"]).to_numpy())
    # Bins hold equal parts of the samples and the time together, so that neither side is too short to have several.
    mass = samples / samples[-1] + loader.steady.covering(0 * got, got) / 1e9 / loader.steady.seconds
    edges = got[np.unique(np.searchsorted(mass, np.linspace(0, mass[-1], _BINS + 1)))]
    in_bins = np.diff(samples[np.searchsorted(got, edges)]).clip(1)
    from_disk = _bytes_in_bins(loader, "disk_read", edges) / in_bins
    if len(from_disk) < 2 * _FEWEST_BINS:
        return None
    most = np.sort(from_disk)[-_FEWEST_BINS]
    is_cached = from_disk < _CACHED * most
    is_on_disk = (from_disk > _ON_DISK * most) & (is_cached.cumsum() >= _FEWEST_BINS)
    if is_on_disk.sum() < _FEWEST_BINS:
        return None
    first, last = np.flatnonzero(is_on_disk)[[0, -1]]
    before, after = (
        _reading(loader, Intervals.from_arrays(edges[:-1][bins], edges[1:][bins]) & loader.steady)
        for bins in (is_cached & (np.arange(len(is_cached)) < first), is_on_disk)
    )
    return DiskOnset(window=(int(edges[first]), int(edges[last + 1])), before=before, after=after)


def bytes_read_a_sample(loader: LoaderTrace) -> float:
    """By calls such as read(), whether or not the bytes were cached."""
    reading = _reading(loader, loader.steady)
    return reading.asked_for / max(reading.samples, 1)


def bytes_returned_a_sample(loader: LoaderTrace) -> float:
    """Zero if that is not known."""
    sent, size = (loader.delivered[name].fill_null(0).to_numpy().max(initial=0) for name in ("bytes", "size"))
    return float((sent or next((note["bytes"] for note in loader.noted("batch")), 0)) / max(1, size))


def _bytes_in_bins(loader: LoaderTrace, gauge: str, edges: Times) -> Shares:
    """Only the steady time counts, since the main process may read other things between epochs."""
    bins = (Intervals(edges[[place]], edges[[place + 1]]) & loader.steady for place in range(len(edges) - 1))
    return np.array([_bytes(loader, gauge, time) for time in bins])


def _bytes(loader: LoaderTrace, gauge: str, time: Intervals) -> float:
    first, last = time.extent
    alive = (process for process in loader.workers or [loader.main] if process.start < last and process.end > first)
    seen = sum(loader.gauges.growth(gauge, process.id, time) or 0 for process in alive)
    return seen * loader.whole_seconds(time) / time.seconds if time.seconds else 0.0


def _reading(loader: LoaderTrace, time: Intervals) -> Reading:
    got = loader.delivered.filter(time.holds(loader.delivered["wait_end"]))
    fetches = loader.fetches.filter(time.holds(loader.fetches["end"]))
    return Reading(
        seconds=loader.whole_seconds(time),
        waited=loader.whole_seconds(starved(loader) & time),
        samples=float((got["size"] * got["weight"]).sum()),
        blocked=float(fetches.select((BLOCKED * pl.col("weight")).sum()).item()) / 1e9,
        from_disk=_bytes(loader, "disk_read", time),
        asked_for=_bytes(loader, "read", time),
    )
