"""What the hazards share that are found by inspecting the dataset inside its workers."""

from collections import defaultdict
from collections.abc import Iterator

from looptrace.profile.evidence import Snapshot
from looptrace.profile.loader import LoaderProfile


def snapshots_by_epoch(loader: LoaderProfile) -> Iterator[dict[int, list[Snapshot]]]:
    """For each epoch, every worker's snapshots of the dataset, by worker id."""
    epochs: dict[int, dict[int, list[Snapshot]]] = defaultdict(lambda: defaultdict(list))
    for worker in loader.workers:
        for snapshot in worker.snapshots:
            epochs[snapshot["epoch"]][worker.worker_id or 0].append(snapshot)
    return (epochs[epoch] for epoch in sorted(epochs))
