"""The parts of "how it works" that hold for any loader with workers, which people otherwise seek in its source."""

import os

import numpy as np
import polars as pl

from looptrace import words
from looptrace.read.inside import time_inside
from looptrace.reduce.device import uses_gpu
from looptrace.reduce.sums import LENGTH
from looptrace.reduce.trace import LoaderTrace, Topics


def workers(loader: LoaderTrace) -> Topics:
    yield from _starting(loader)
    yield from _dataset_copies(loader)


def samples_and_device(loader: LoaderTrace) -> Topics:
    for part in (_inner_threads, _inside_a_sample, _gpu):
        yield from part(loader)


def _starting(loader: LoaderTrace) -> Topics:
    if not loader.model.worker_count and loader.fetches.height:
        yield "Workers", "None. Samples are loaded in the loop's own thread, when it asks for them."
    first = loader.start_ups.filter(pl.col("epoch") == pl.col("epoch").min())
    if first.is_empty():
        return
    text = f"By {loader.facts.get('start_method')}. It was ready "
    if first.height > 1:
        text = f"By {loader.facts.get('start_method')}, in the order {_order(first, 'start')}. "
        text += f"They were ready in the order {_order(first, 'end')}, "
    text += f"after {_range(first.select((pl.col('end') - pl.col('start').min()) / 1e9).to_series())}."
    if (inits := loader.of_kind("worker_init")).height:
        text += (
            f" {loader.model.phrases['init']} ran once in each, for {_range(inits.select(LENGTH / 1e9).to_series())}."
        )
    yield "Worker start", text


def _order(start_ups: pl.DataFrame, by: str) -> str:
    ids = start_ups.sort(by)["worker_id"].cast(pl.String).to_list()
    return ", ".join(ids if len(ids) <= 16 else [*ids[:15], "..."])


def _range(seconds: pl.Series) -> str:
    low, high = (words.duration(float(bound)) for bound in np.percentile(seconds.to_numpy(), [0, 100]))
    return low if low == high else f"{low} to {high}"


def _dataset_copies(loader: LoaderTrace) -> Topics:
    if loader.start_ups.is_empty():
        return
    what = loader.model.phrases["dataset"]
    peaks = [loader.gauges.peak("private", worker.id) for worker in loader.workers]
    text = "Each worker has its own copy, by fork, and shares the parent's pages until it writes to them."
    if pickled := loader.start_ups.select(pl.col("pickled").mean()).item():
        text = f"Each worker unpickles its own copy: {words.size(pickled)}, with its other arguments."
    elif loader.facts.get("start_method") in ("spawn", "forkserver"):
        text = "Each worker unpickles its own copy."
    text += words.when(max(peaks), f" A worker's private memory reached {words.size(float(max(peaks)))}.")
    yield f"The {what}", f"{text} What a worker changes in its copy, no other process sees."


def lifetimes(loader: LoaderTrace) -> Topics:
    if loader.workers and len(loader.generations) > 1:
        yield (
            "Epochs",
            f"Workers do not survive an epoch: {loader.epochs.height} epochs started {len(loader.workers)} processes.",
        )
    elif loader.workers and loader.epochs.height > 1:
        yield "Epochs", f"Workers survive: the same processes served {loader.epochs.height} epochs."
    elif loader.workers and loader.model.persistence:
        fate = "would keep these workers" if loader.model.keeps_workers() else "would start new workers"
        yield "Epochs", f"One epoch was traced. Another {fate}."


def _inner_threads(loader: LoaderTrace) -> Topics:
    lanes = loader.capture.lanes.filter(pl.col("process").is_in([worker.id for worker in loader.workers]))
    helpers = lanes.filter(pl.col("role") == "thread", "has_spans")
    if helpers.height:
        each = words.count(helpers.height / helpers["process"].n_unique(), "thread")
        yield (
            "Threads",
            f"Loading may start threads, and here {each} in each worker took part. Each has a row in the timeline.",
        )


def _inside_a_sample(loader: LoaderTrace) -> Topics:
    if shares := [words.share_in(share, name) for name, share in loader.transform_shares.items() if share >= 0.01]:
        yield "Transforms", f"Of a sample's time: {words.listing(shares, 8)}."
    if loader.of_kind("call").height and (calls := time_inside(loader.capture, loader.record, "call").head(5)).height:
        costliest = [
            f"{name}{f' ({os.path.basename(site)})' if site else ''} {words.percent(share)}"
            for name, site, share in calls.select("name", "site", "share").iter_rows()
        ]
        yield "Functions", f"Own time in the samples traced by --detail: {words.listing(costliest)}."


def _gpu(loader: LoaderTrace) -> Topics:
    if loader.of_kind("device_step").height:
        yield (
            "The GPU",
            "The host runs ahead of it, so each wait was also timed there, by events on the loop's stream. Only the "
            "part for which the GPU had nothing queued counts as lost. Work on other streams is not seen.",
        )
    elif uses_gpu(loader):
        yield (
            "The GPU",
            "Waits were measured on the host, which runs ahead of the GPU. A short wait proves that the loader keeps "
            "up. A long one may overlap work that the GPU still has queued, so it is an upper bound on the time lost.",
        )
