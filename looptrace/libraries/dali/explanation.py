"""How a pipeline works, from measurement."""

import polars as pl

from looptrace import words
from looptrace.reduce import explanation
from looptrace.reduce.sums import LENGTH
from looptrace.reduce.trace import LoaderTrace, Topics


def explain(loader: LoaderTrace) -> Topics:
    for part in (
        explanation.workers,
        _python_workers,
        _operator_threads,
        explanation.lifetimes,
        explanation.samples_and_device,
    ):
        yield from part(loader)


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
    yield "num_threads", text + words.when(ids, f": thread {ids}") + ". Each has a row in the timeline."
    seconds = (loader.of_kind("operator", "operator_setup").select(LENGTH.sum()).item() or 0) / 1e9
    fed = max(1, loader.of_kind("feed").filter(pl.col("outcome") == "done").height)
    times = [f"{name} {words.duration(share * seconds / fed)}" for name, share in loader.operator_shares.items()]
    if times:
        yield "Operators", f"Time a batch: {words.listing(times, 8)}."
