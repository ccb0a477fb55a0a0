"""Reads a run's capture into tables."""

from looptrace.model.assemble import read_run
from looptrace.model.tables import Capture, Loader, Process

__all__ = ["Capture", "Loader", "Process", "read_run"]
