"""How much of a disk a run may take. The job may need the same disk for its checkpoints."""

import os
from pathlib import Path

from looptrace.record.budget import Budget

SHARE_OF_FREE_SPACE = 0.05
LEAST_BUDGET = 50_000
_MOST_ON_ONE_MACHINE = 16  # launchers


def fit_budget(budget: Budget, capture: Path, launchers: int, is_shared_storage: bool = False) -> None:
    """Lower the budget to this launcher's part of the free space. It never rises again."""
    disk = os.statvfs(capture)
    if not disk.f_blocks:  # some file systems give no sizes at all
        return
    sharers = launchers if is_shared_storage else min(launchers, _MOST_ON_ONE_MACHINE)
    budget.lower_to(int(SHARE_OF_FREE_SPACE * (disk.f_bavail * disk.f_frsize + budget.used) / sharers))
