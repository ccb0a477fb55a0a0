"""Hugging Face `datasets`, whose streams' stages are timed inside samples."""

from looptrace.plugins import Library

LIBRARY = Library(probes={"datasets.iterable_dataset": (".probe",)})
