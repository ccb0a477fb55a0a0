"""What loading loses when more threads want a core than there are cores.

A thread that gets its core back finds the caches full of another's data, so the same work takes more CPU time. That
belongs to the crowd and not to the sample, so it is taken out of recorded costs, and the simulation puts it back.
"""

from looptrace.profile.loader import once_per_loader
from looptrace.reduce.disk import bytes_returned_a_sample
from looptrace.reduce.trace import LoaderTrace

# Measured on JPEG decoding and tensor operations: four processes on two cores, against the same four taking turns.
_MOST, _FILLS_THE_CACHE_BYTES = 0.09, 500e3


@once_per_loader
def time_slicing_cost(loader: LoaderTrace) -> float:
    """As a share of its CPU time. What a sample returns is the only sign of how much memory its loading touches."""
    return _MOST * min(1.0, bytes_returned_a_sample(loader) / _FILLS_THE_CACHE_BYTES)
