"""What one rank's loader gave, in a form that can be compared with another rank's."""

import zlib

import polars as pl

from looptrace.profile.evidence import RankData
from looptrace.reduce.trace import LoaderTrace

_COMPARED_BATCHES, _FEWEST_INDICES = 8, 8
_COLLECTIVES_FILE = r"/torch/distributed/(distributed_c10d|_functional_collectives|nn/functional)\.py$"
_EXCHANGES = r"^(all_reduce|all_gather|reduce_scatter|all_to_all|i?send|i?recv)"
_FOR_WHOLE_MODELS = r"/(fsdp|_composable|torch/nn/parallel|torch/nn/modules/batchnorm|deepspeed|torchmetrics)\b"


def rank_data(loader: LoaderTrace) -> RankData | None:
    topics, loop = {note["topic"] for note in loader.main.notes}, next(iter(loader.noted("loop")), None)
    if loop is None or loop.get("picks_by_rank") or not _is_trained_on(loader):
        return None
    if "met" not in topics and ("model-parallel" in topics or exchanges_inside_the_model(_frames_of_steps(loader))):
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


def _frames_of_steps(loader: LoaderTrace) -> pl.DataFrame:
    return loader.capture.frames.filter(pl.col("stack").is_in(loader.stacks.filter(stage="step")["stack"].implode()))


def exchanges_inside_the_model(frames: pl.DataFrame) -> bool:
    """Whether a module's own code calls a collective, as one does whose weights are split among the ranks by hand.

    Ranks that each hold the whole model exchange only gradients and metrics, outside its modules or through torch's.
    """
    file, depth = pl.col("file"), pl.col("depth")
    is_exchange = file.str.contains(_COLLECTIVES_FILE) & pl.col("function").str.contains(_EXCHANGES)
    module = depth.filter(file.str.ends_with("/torch/nn/modules/module.py")).min()
    is_for_whole_models = file.str.contains(_FOR_WHOLE_MODELS).any()
    found = frames.group_by("stack").agg(found=(module < depth.filter(is_exchange).min()) & ~is_for_whole_models)
    return bool(found["found"].any())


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
