"""Tells a job which probe to install for which module, so that the job need not search for plug-ins itself.

The table is a file in the capture's scratch folder, which is removed as the run ends. Each row has three fields, and
each field ends in a zero byte: the observed module, the probe's module, and the folder of that module's top package.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from looptrace.plugins import Library
from looptrace.record.control import Control
from looptrace.record.session import PROBE_TABLE


def write_probe_table(capture: Path, control: Control, libraries: Iterable[Library]) -> None:
    rows = (
        f"{observed}\0{probe}\0{_folder_of(probe)}\0"
        for library in libraries
        for observed, probes in library.probes.items()
        for probe in probes
    )
    try:
        (capture / PROBE_TABLE).write_bytes(os.fsencode("".join(rows)))
    except OSError as error:
        control.mark_write_failure(error)


def _folder_of(module: str) -> str:
    """Empty for looptrace, which the job has loaded already, and for a package that no plug-in has imported."""
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if top == "looptrace" or spec is None:
        return ""
    return os.path.dirname(os.path.abspath(next(iter(spec.submodule_search_locations or ()), spec.origin or "")))
