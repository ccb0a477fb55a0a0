"""How this loader works, from measurement: the answers that people otherwise look for in the source."""

import os

import numpy as np
import polars as pl

from looptrace import words
from looptrace.model.contract import Topics
from looptrace.model.graph import in_flight
from looptrace.model.inside import time_inside
from looptrace.model.trace import LENGTH, LoaderTrace


def of_dataloader(loader: LoaderTrace) -> Topics:
    for part in (_starting, _dataset_copies, _lifetimes, _lookahead, _builders, _inner_threads, _inside_a_sample, _gpu):
        yield from part(loader)


def of_pipeline(loader: LoaderTrace) -> Topics:
    for part in (_starting, _dataset_copies, _python_workers, _operator_threads, _lifetimes):
        yield from part(loader)
    for part in (_inner_threads, _inside_a_sample, _gpu):
        yield from part(loader)


def _starting(loader: LoaderTrace) -> Topics:
    if not loader.worker_count and loader.fetches.height:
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
        text += f" worker_init_fn ran once in each, for {_range(inits.select(LENGTH / 1e9).to_series())}."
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
    what = loader.phrases["dataset"]
    peaks = [loader.gauges.peak("private", worker.id) for worker in loader.workers]
    text = "Each worker has its own copy, by fork, and shares the parent's pages until it writes to them."
    if pickled := loader.start_ups.select(pl.col("pickled").mean()).item():
        text = f"Each worker unpickles its own copy: {words.size(pickled)}, with its other arguments."
    text += words.when(max(peaks), f" A worker's private memory reached {words.size(float(max(peaks)))}.")
    yield f"The {what}", f"{text} What a worker changes in its copy, no other process sees."


def _lifetimes(loader: LoaderTrace) -> Topics:
    if loader.workers and len(loader.generations) > 1:
        yield (
            "Epochs",
            f"Workers do not survive an epoch: {loader.epochs.height} epochs started {len(loader.workers)} processes.",
        )
    elif loader.workers and loader.epochs.height > 1:
        yield "Epochs", f"Workers survive: the same processes served {loader.epochs.height} epochs."
    elif loader.workers and "persistent_workers" in loader.settings:
        fate = "would keep these workers" if loader.settings["persistent_workers"] else "would start new workers"
        yield "Epochs", f"One epoch was traced. Another {fate}."


def _lookahead(loader: LoaderTrace) -> Topics:
    batches = loader.delivered.drop_nulls("sampler_end")
    if batches.is_empty() or loader.facts.get("stream"):
        return
    # The step on a batch is over when the loop asks for the next one.
    steps_ended = np.sort(loader.delivered["step_end"].drop_nulls().to_numpy())
    drawn, delivered = (np.searchsorted(steps_ended, batches[name].to_numpy()) for name in ("sampler_end", "wait_end"))
    stale = int(np.percentile(delivered - drawn, 75))
    if not stale:
        yield "Sampler", "It is drawn only when the loop asks for a batch, so it always sees the latest step."
        return
    formula = f" (num_workers x prefetch_factor is {in_flight(loader.graph)})"
    yield (
        "Sampler",
        f"It runs in the main process, {words.count(stale, 'batch')} ahead of the loop{formula}. A batch that it "
        f"chooses with the current model is {words.count(stale, 'step')} stale when the loop gets it.",
    )


def _builders(loader: LoaderTrace) -> Topics:
    batches = loader.delivered.drop_nulls("worker_id")
    if batches.is_empty():
        return
    if loader.worker_count == 1:
        yield "Batches", "The worker builds each whole batch, sample after sample. More would take a batch each."
        return
    turns = ", ".join(batches.head(min(12, 2 * loader.worker_count + 1))["worker_id"].cast(pl.String))
    counts = batches["worker_id"].value_counts()["count"].to_numpy()
    each = f"{counts.min():,}" if counts.min() == counts.max() else f"{counts.min():,} to {counts.max():,}"
    yield (
        "Batches",
        "One worker builds a whole batch, sample after sample; workers never share one. The first came from workers "
        f"{turns}. In all, {words.count(len(counts), 'worker')} built {each} each.",
    )


def _inner_threads(loader: LoaderTrace) -> Topics:
    lanes = loader.capture.lanes.filter(pl.col("process").is_in([worker.id for worker in loader.workers]))
    helpers = lanes.filter(pl.col("role") == "thread", "has_spans")
    if helpers.height:
        each = words.count(helpers.height / helpers["process"].n_unique(), "thread")
        yield "Threads", f"Loading may start threads, and here {each} in each worker took part. Each has a lane."


def _inside_a_sample(loader: LoaderTrace) -> Topics:
    if shares := [words.share_in(share, name) for name, share in loader.transform_shares.items() if share >= 0.01]:
        yield "Transforms", f"Of a sample's time: {words.listing(shares, 8)}."
    calls = time_inside(loader.capture, loader.record, "call").head(5).select("name", "site", "share")
    if calls.height:
        costliest = [
            f"{name}{f' ({os.path.basename(site)})' if site else ''} {words.percent(share)}"
            for name, site, share in calls.iter_rows()
        ]
        yield "Functions", f"Own time in the samples traced by --detail: {words.listing(costliest)}."


def _python_workers(loader: LoaderTrace) -> Topics:
    asked = loader.settings["py_num_workers"]
    for number, source in enumerate(loader.record.sources):
        fetches = loader.fetches.filter(pl.col("source") == number)
        used = words.count(fetches["worker_id"].n_unique(), "worker")
        if not source["parallel"]:
            text = f"does nothing for {source['name']}, which is not parallel and runs in the training thread."
        elif source["stateful"]:
            text = f"gave {source['name']} one worker, since an iterator or generator has state."
        elif source["per_batch"]:
            depth = loader.settings["source_queue_depth"]
            text = f"gave each batch of {source['name']} to one worker, at most {depth} at a time "
            text += f"(its prefetch_queue_depth); {used} took part."
        else:
            parts = words.count(min(asked, loader.settings["batch_size"]), "part")
            text = f"cut each batch of {source['name']} into {parts}, which any free worker takes; "
            text += f"{used} took part. They run no operators."
        yield "py_num_workers", f"py_num_workers={asked} {text}"
    if not loader.record.sources:
        yield "py_num_workers", f"py_num_workers={asked} does nothing here: the pipeline calls no Python source."


def _operator_threads(loader: LoaderTrace) -> Topics:
    pool = loader.capture.lanes.filter(pl.col("loader") == loader.id, pl.col("role") == "dali-pool")
    ids = words.listing([f"{index} (tid {tid})" for index, tid in pool.select("thread_index", "tid").iter_rows()], 8)
    text = (
        f"num_threads={loader.settings['num_threads']} made the pool that runs CPU operators, in pid {loader.main.pid}"
    )
    yield "num_threads", text + words.when(ids, f": thread {ids}") + ". Each has a lane in the timeline."
    seconds = (loader.of_kind("operator", "operator_setup").select(LENGTH.sum()).item() or 0) / 1e9
    fed = max(1, loader.of_kind("feed").filter(pl.col("outcome") == "done").height)
    times = [f"{name} {words.duration(share * seconds / fed)}" for name, share in loader.operator_shares.items()]
    if times:
        yield "Operators", f"Time a batch: {words.listing(times, 8)}."


def _gpu(loader: LoaderTrace) -> Topics:
    if loader.of_kind("device_step").height:
        yield (
            "The GPU",
            "The host runs ahead of it, so each wait was also timed there, by events on the loop's stream. Only the "
            "part for which the GPU had nothing queued counts as lost. Work on other streams is not seen.",
        )
    elif loader.uses_gpu:
        yield (
            "The GPU",
            "Waits were measured on the host, which runs ahead of the GPU. A short wait proves that the loader keeps "
            "up. A long one may overlap work that the GPU still has queued, so it is an upper bound on the time lost.",
        )
