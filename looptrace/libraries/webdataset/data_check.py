"""Under `--check-data`, gives WebDataset's shuffles our seeds in place of the clock and the process id."""

import os
import random
import sys
import time
from types import SimpleNamespace
from typing import Any

from looptrace.probes import data_check
from looptrace.record.probe import Probe

probe = Probe("WebDataset's seeds")

_LEAST_FROM_THE_CLOCK = 2**48


def _prepare() -> None:
    from looptrace.probes.data_check.randomness import entropy

    def generator(seed: Any = None) -> random.Random:
        """A fixed seed stays fixed. Its value does not matter, and `WebDataset` draws its own as it is built."""
        is_fixed = seed is not None and not (type(seed) is int and seed > _LEAST_FROM_THE_CLOCK)
        return random.Random(0 if is_fixed else entropy(64))

    def replace(module: str, name: str, original: object, **members: object) -> None:
        setattr(sys.modules[f"webdataset.{module}"], name, SimpleNamespace(**vars(original) | members))

    if "webdataset.shardlists" in sys.modules:
        replace("filters", "random", random, Random=generator)
        replace("shardlists", "time", time, time_ns=lambda: entropy(60))
        replace("shardlists", "os", os, getpid=lambda: 1, urandom=lambda size: entropy(8 * size))


data_check.PREPARATIONS.append(_prepare)
