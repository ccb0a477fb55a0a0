"""Reads a run's capture files, checked for damage, into tables of lanes, spans, samples, batches and readings."""

from looptrace.read.recording import Recording, read_run
from looptrace.read.tables import Capture, Loader, Process

__all__ = ["Capture", "Loader", "Process", "Recording", "read_run"]
