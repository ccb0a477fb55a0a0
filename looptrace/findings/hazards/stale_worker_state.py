"""The dataset changed in the main process, and persistent workers kept their old copy."""

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.profile.evidence import Snapshot

ORDER = 3


def find(case: Case) -> Finding | None:
    loader = case.loader
    in_main = {snapshot["epoch"]: _values(snapshot) for snapshot in loader.main.snapshots}
    for worker in loader.workers if loader.model.keeps_workers() else ():
        inherited, snapshots = in_main.get(worker.epoch), worker.snapshots
        for epoch, current in in_main.items() if inherited else ():
            held = [_values(snapshot) for snapshot in snapshots if snapshot["epoch"] == epoch]
            changed = [name for name, value in current.items() if inherited and inherited.get(name, value) != value]
            stale = [
                name for name in changed if held and all(v.get(name, current[name]) != current[name] for v in held)
            ]
            if stale:
                return Finding(
                    "stale-worker-state",
                    f"{words.listing(stale, 3)} changed in the main process before epoch {epoch}, but persistent "
                    f"workers kept the copy that they were given in epoch {worker.epoch}.",
                    "Keep such state in a multiprocessing.Value or a shared tensor, or pass it through the sampler. "
                    "New workers in every epoch also see it, at the cost of starting them.",
                    {"attributes": stale, "epoch": epoch},
                    changes_data=True,
                )
    return None


def _values(snapshot: Snapshot) -> dict[str, object]:
    return {**snapshot["scalars"], **{f"len({name})": length for name, length in snapshot["lengths"].items()}}
