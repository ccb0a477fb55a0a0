"""What one rank's loader gave, in a form that can be compared with another rank's."""

import zlib

import polars as pl

from looptrace.profile.evidence import RankData
from looptrace.reduce.trace import LoaderTrace

_COMPARED_BATCHES, _FEWEST_INDICES = 8, 8


def rank_data(loader: LoaderTrace) -> RankData | None:
    topics, loop = {note["topic"] for note in loader.main.notes}, next(iter(loader.noted("loop")), None)
    shares_a_model = "model-parallel" in topics and "met" not in topics
    if loop is None or loop.get("picks_by_rank") or shares_a_model or not _is_trained_on(loader):
        return None
    samples = loader.loaded_samples.drop_nulls("index").filter(epoch=loader.epochs["epoch"][0])
    first = samples.filter(pl.col("batch") < _COMPARED_BATCHES).sort("batch", maintain_order=True)["index"]
    identity = next((note.get("identity") for note in loader.snapshots(loader.main)), None)
    return RankData(
        batches=next((note["checksum"] for note in loader.noted("first-batches")), None),
        indices=zlib.crc32(first.to_numpy().tobytes()) if first.n_unique() >= _FEWEST_INDICES else None,
        dataset=identity and tuple(identity),
        whole_epoch=_whole_epoch(loader, samples["index"]),
        is_data_parallel="met" in topics,
    )


def _may_train(loader: LoaderTrace) -> bool:
    evaluates = loader.is_evaluation or any(note.get("evaluates") for note in loader.noted("loop"))
    return loader.epochs.height > 0 and not evaluates


def _is_trained_on(loader: LoaderTrace) -> bool:
    """Validation is not always recognised, and every rank may well do all of it. So of several loaders only one counts:
    one that shuffles, if any does, and of those the one that ran longest.
    """

    def likelihood(each: LoaderTrace) -> tuple[bool, bool, float]:
        is_in_order = each.facts.get("sampler") == "SequentialSampler"
        return each.facts.get("purpose") == "train", not is_in_order, each.whole_passes.seconds

    of_its_process = (each for each in (loader, *loader.others) if each.main is loader.main)
    return max(filter(_may_train, of_its_process), key=likelihood, default=None) is loader


def _whole_epoch(loader: LoaderTrace, indices: pl.Series) -> int | None:
    """`indices` are those of the first epoch that were read. The last batch may have been dropped."""
    epoch = loader.epochs.row(0, named=True)
    if not epoch["exhausted"] or indices.is_empty() or indices.n_unique() < len(indices):
        return None
    missing = int(indices.to_numpy().max()) + 1 - epoch["samples"]
    return (
        epoch["samples"] if missing < min(epoch["samples"] / max(1, epoch["batches"]), epoch["samples"] / 4) else None
    )
