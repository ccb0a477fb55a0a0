"""MONAI, whose transforms are timed inside samples."""

from looptrace.plugins import Library

LIBRARY = Library(probes={"monai.transforms.transform": (".probe",)})
