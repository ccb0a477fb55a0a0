"""NVIDIA DALI: pipelines, their Python sources, and the switch for the C++ probe."""

from looptrace.libraries.dali.probe import iterators, pipeline, sources, threads
from looptrace.libraries.dali.probe.state import probe

__all__ = ["iterators", "pipeline", "probe", "sources", "threads"]
