"""Albumentations, whose transforms are timed inside samples."""

from looptrace.plugins import Library

LIBRARY = Library(
    probes={
        "albumentations.core.transforms_interface": (".probe",),
        "albumentations.core.composition": (".probe",),
    }
)
