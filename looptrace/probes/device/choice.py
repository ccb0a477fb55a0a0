"""Which GPU a process trains on.

It need not be the current device. That is GPU 0 in a rank that never set one, and an event would start a CUDA context
there. Nor is a context enough, since pinning memory starts one on the current device.
"""

import os
from typing import Any


def jobs_gpu(torch: Any, present: int | None) -> int | None:
    """CUDA's index for it, or None if the process has put nothing on a GPU. `present` is the last answer."""
    cuda = torch.cuda
    started: list[int] = list(filter(torch._C._cuda_hasPrimaryContext, range(cuda.device_count())))
    if not started or started == [present]:
        return present
    if not _counts_its_memory(cuda):
        return _by_contexts(started, cuda.current_device())
    # A model may be spread evenly over several, and then the first choice stands.
    sizes = {index: cuda.memory_allocated(index) * (2 if index == present else 1) for index in started}
    return max(started, key=sizes.__getitem__) if any(sizes.values()) else present


def _counts_its_memory(cuda: Any) -> bool:
    """With an allocator such as RMM's plugged in, `memory_allocated` raises or gives zero."""
    is_uncached = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    return not is_uncached and cuda.get_allocator_backend() != "pluggable"


def _by_contexts(started: list[int], current: int) -> int:
    """GPU 0 is the only one that gets a context without the job having named it."""
    named = [index for index in started if index]
    return current if current in named else named[0] if len(named) == 1 else started[0]
