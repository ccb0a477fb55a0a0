"""The settings given to `--set`, which each library's probe imposes. This alone changes the program."""

import os
from collections.abc import Iterable
from typing import Any

from looptrace.plugins import Setting
from looptrace.probes.callers import CallSite
from looptrace.record.recorder import Recorder


def wanted(recorder: Recorder, title: str, site: CallSite) -> dict[str, Any]:
    """The values to impose on a loader. One that a helper builds may be named by any of the lines that led to it."""
    name = "\n".join(f"{title} ({os.path.basename(file)}:{line})" for file, line in site).lower()
    overrides = recorder.control.options.get("overrides") or ()
    return {item["name"]: item["value"] for item in overrides if (item["loader"] or "").lower() in name}


def impose(recorder: Recorder, title: str, site: CallSite, loader: object, settings: Iterable[Setting]) -> None:
    """For a loader that keeps each of these settings in an attribute of the same name."""
    values = wanted(recorder, title, site)
    for name in values.keys() & {setting.name for setting in settings}:
        setattr(loader, name, values[name])
