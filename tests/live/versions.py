"""What differs in the older Python and libraries that `make test-matrix` runs the tests on."""

import os
import sys
from importlib.metadata import distributions

import pytest
from packaging.version import Version


def _is_older(version, *names):
    return any(Version(found.version) < Version(version) for name in names for found in distributions(name=name))


_DALI = ("nvidia-dali-cuda120", "nvidia-dali-cuda130")

JOB_PYTHON = os.environ.get("LOOPTRACE_TEST_JOB_PYTHON", sys.executable)  # of tests/odd
CODE_KNOWS_ITS_CLASS = sys.version_info >= (3, 11)
SEES_POOLS = not _is_older("2.4", *_DALI)
DECODER_HAS_RANGES = not _is_older("2", *_DALI)  # before, only the experimental decoder marks each image

with_pools = pytest.mark.skipif(not SEES_POOLS, reason="only the thread pools of DALI 2.4 are wrapped")
with_in_order = pytest.mark.skipif(_is_older("2.6", "torch"), reason="`in_order` came with torch 2.6")
with_shm_errors = pytest.mark.skipif(_is_older("2.13", "torch"), reason="a full /dev/shm may be a SIGBUS, not an error")
with_polars_2 = pytest.mark.skipif(_is_older("2", "polars"), reason="an older Polars panics on a Linux with no /proc")
