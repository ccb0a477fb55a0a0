"""Faults in how the loop uses its loader."""

import polars as pl

from looptrace import words
from looptrace.analysis.finding import Finding
from looptrace.model.trace import LoaderTrace

_COMPARED, _FEWEST_COMPARED = 256, 16
_LEAST_RETAINED = 50e6


def repeated_order(loader: LoaderTrace) -> Finding | None:
    if loader.is_evaluation or not loader.shuffles:
        return None
    samples = (
        loader.loaded_samples.drop_nulls("index")
        .filter(pl.col("batch") < _COMPARED)
        .sort("epoch", "batch", maintain_order=True)
    )
    # A thinned capture has the indices of only some batches.
    orders = (
        samples.filter(pl.col("epoch").n_unique().over("batch") == pl.col("epoch").n_unique())
        .group_by("epoch")
        .agg("index")["index"]
    )
    if len(orders) < 2 or orders.n_unique() > 1 or orders[0].n_unique() < _FEWEST_COMPARED:
        return None
    return Finding(
        "repeated-order",
        f"{loader.facts.get('sampler')} shuffles, yet all {len(orders)} epochs had the same samples in the same order.",
        loader.phrases["reshuffle"],
        {"epochs": len(orders), "compared": len(orders[0])},
    )


def batches_retained(loader: LoaderTrace) -> Finding | None:
    """The last check of an epoch decides, since a loop may hold a few dozen batches to accumulate gradients."""
    last = {note["epoch"]: note for note in loader.noted("retained")}.values()
    kept = [
        note for note in last if note["alive"] == note["watched"] and note["bytes"] * note["batches"] >= _LEAST_RETAINED
    ]
    if not kept:
        return None
    size, batches = kept[0]["bytes"], loader.delivered.filter(pl.col("epoch") == kept[0]["epoch"]).height
    return Finding(
        "batches-retained",
        f"After {kept[0]['batches']:,} batches, the loop still held every earlier one that was watched. At "
        f"{words.size(size)} each, that is {words.size(size * max(batches, kept[0]['batches']))} by the end of "
        "the epoch.",
        "Keep numbers and not tensors: loss.item(), or .detach().clone() of the small part that you need. "
        "itertools.cycle(loader) also keeps every batch; loop over the loader again instead.",
        {"bytes_per_batch": size, "batches": kept[0]["batches"]},
    )


RULES = (repeated_order, batches_retained)
