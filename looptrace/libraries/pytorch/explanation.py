"""How a DataLoader works, from measurement."""

import numpy as np
import polars as pl

from looptrace import words
from looptrace.profile.graph import in_flight
from looptrace.reduce import explanation
from looptrace.reduce.trace import LoaderTrace, Topics


def explain(loader: LoaderTrace) -> Topics:
    for part in (explanation.workers, explanation.lifetimes, _lookahead, _builders, explanation.samples_and_device):
        yield from part(loader)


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
    factors = " x ".join(map(loader.model.spelling, ("num_workers", "prefetch_factor")))
    formula = f" ({factors} is {in_flight(loader.model.graph)})"
    yield (
        "Sampler",
        f"It runs in the main process, {words.count(stale, 'batch')} ahead of the loop{formula}. A batch that it "
        f"chooses with the current model is {words.count(stale, 'step')} stale when the loop gets it.",
    )


def _builders(loader: LoaderTrace) -> Topics:
    batches = loader.delivered.drop_nulls("worker_id")
    if batches.is_empty():
        return
    if loader.model.worker_count == 1:
        yield (
            "Batches",
            "The worker builds each whole batch, sample after sample. More workers would each build whole batches too.",
        )
        return
    turns = ", ".join(batches.head(min(12, 2 * loader.model.worker_count + 1))["worker_id"].cast(pl.String))
    counts = batches["worker_id"].value_counts()["count"].to_numpy()
    each = f"{counts.min():,}" if counts.min() == counts.max() else f"{counts.min():,} to {counts.max():,}"
    yield (
        "Batches",
        "One worker builds a whole batch, sample after sample; workers never share one. The first came from workers "
        f"{turns}. In all, {words.count(len(counts), 'worker')} built {each} each.",
    )
