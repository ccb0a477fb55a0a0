"""Forked workers share one open file, and move its offset under each other."""

from looptrace.findings.finding import Case, Finding
from looptrace.findings.hazards._snapshots import snapshots_by_epoch

ORDER = 4


def find(case: Case) -> Finding | None:
    """The offset of an inherited file moved, and not because it grew."""
    for workers in snapshots_by_epoch(case.loader):
        seen = [snapshot.get("files", {}) for snapshots in workers.values() for snapshot in snapshots]
        for name in sorted({name for files in seen for name in files}) if len(workers) > 1 else ():
            offsets, sizes = map(set, zip(*(files[name] for files in seen if name in files), strict=True))
            if len(offsets) > 1 and len(sizes) == 1:
                return Finding(
                    "shared-file-offset",
                    f"{name} was opened before the workers were forked, so all {len(workers)} share its one offset, "
                    "and they move it. One's seek can land between another's seek and read, which then gets the "
                    "wrong bytes.",
                    "Open the file in each worker, on first use, or read with os.pread or mmap, which use no offset.",
                    {"file": name, "workers": sorted(workers)},
                    changes_data=True,
                )
    return None
