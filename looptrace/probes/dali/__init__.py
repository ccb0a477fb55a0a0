"""NVIDIA DALI: pipelines, their Python sources, and the switch for the C++ probe."""

from looptrace.probes.dali import iterators, pipeline, sources, threads
from looptrace.probes.dali.state import probe

__all__ = ["iterators", "pipeline", "probe", "sources", "threads"]
