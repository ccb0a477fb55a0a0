"""Every rank trains on the same samples. Where only groups of ranks do, they are taken to share a model."""

from looptrace.findings.finding import Case, Finding
from looptrace.profile.loader import LoaderProfile, once_per_loader

ORDER = 0

_SKIPS_MANY = 0.25
_BATCHES, _INDICES, _EPOCHS = "batches", "indices", "epochs"

_SHARD_A_STREAM = (
    "Give each rank its own files or range to read, by torch.distributed.get_rank() and get_world_size(), for example "
    "files[rank::world_size]."
)
_SHARD_INDICES = (
    "Pass sampler=DistributedSampler(dataset) in place of shuffle=, and call sampler.set_epoch(epoch) before each "
    "epoch. A sampler of your own must keep only its rank's part, such as indices[rank::world_size]."
)


def find(case: Case) -> Finding | None:
    loader, data, count = case.loader, case.loader.rank_data, len(case.loader.ranks)
    if data is None or count < 2 or not (same := _what_is_the_same(loader.ranks[0])):
        return None
    if same == _EPOCHS:
        message = (
            f"Each of the {count} ranks goes through all {data.whole_epoch:,} samples, in its own order. An epoch "
            f"therefore trains on every sample {count} times, and takes as many steps as it would on one rank."
        )
    else:
        sign = "were identical" if same == _BATCHES else "had the same indices, into datasets that hold the same"
        message = (
            f"Every rank trains on the same samples: the early batches that were compared {sign}. So {count} ranks "
            "get through no more data than one would."
        )
    advice = _SHARD_A_STREAM if loader.is_stream else _SHARD_INDICES
    # Ranks that share a model need the very same batches, so they would never shuffle apart.
    if not (is_certain := data.is_data_parallel or same == _EPOCHS):
        message += " That is as it should be only if the ranks hold different parts of one model."
        advice = f"If each holds the whole model: {advice}"
    return Finding(
        "ranks-repeat-data",
        message,
        advice,
        {"ranks": count, "same": same},
        changes_data=True,
        is_certain=is_certain,
    )


@once_per_loader
def _what_is_the_same(loader: LoaderProfile) -> str | None:
    ranks = loader.ranks
    data = [each.rank_data for each in ranks if each.rank_data]
    # The ranks that were not traced, or that have no such loader, may well get other data.
    if len(data) < len(ranks) or sorted(each.rank for each in ranks) != list(range(loader.world_size)):
        return None
    if _take_turns(ranks):
        return None  # Each skips the others' batches, which only wastes loading.
    if _agree([each.batches for each in data]):
        return _BATCHES
    # Equal indices alone prove nothing, since each rank may have built its dataset from its own shard.
    if not _have_the_same_dataset(ranks):
        return None
    if _agree([each.indices for each in data]):
        return _INDICES
    return _EPOCHS if _agree([each.whole_epoch for each in data]) else None


def _take_turns(ranks: list[LoaderProfile]) -> bool:
    """A rank that is last to reach an all-reduce has a short step too, so nearly no batch may have two steps."""
    if any(each.empty_steps.share <= _SKIPS_MANY for each in ranks):
        return False
    steps = [pattern.count(False) for pattern in zip(*(each.empty_steps.pattern for each in ranks), strict=False)]
    return sum(count <= 1 for count in steps) > 0.9 * len(steps)


def _agree(values: list[int | None]) -> bool:
    return values[0] is not None and len(set(values)) == 1


def _have_the_same_dataset(ranks: list[LoaderProfile]) -> bool:
    datasets = [(id(each.launch), each.rank_data and each.rank_data.dataset) for each in ranks]
    agrees_in_each_launch = len(set(datasets)) == len({launch for launch, _ in datasets})
    return agrees_in_each_launch and _agree([dataset[1] if dataset else None for _, dataset in datasets])
