"""Keeps `torch.compile` out of looptrace's wrappers, as it keeps out of the DataLoader that they wrap."""

import os
from types import ModuleType

from looptrace.probes.callers import OWN_CODE
from looptrace.record.probe import Probe

probe = Probe("torch.compile")

# These stand around code that it should compile, and do nothing while it does.
_TRACEABLE = ("span.py", "compiling.py", "transforms.py")
_TRACEABLE_FOLDER = os.path.join(OWN_CODE, "libraries", "watched", "probe")


@probe.on_import("torch._dynamo.trace_rules")
@probe.on_import("torch._dynamo.skipfiles")  # before torch 2.3
def _skip_our_files(rules: ModuleType) -> None:
    if hasattr(rules, "SKIP_DIRS") and OWN_CODE + "format.py" not in rules.SKIP_DIRS:
        rules.SKIP_DIRS.append(OWN_CODE + "format.py")
        for package in ("record", "probes", "libraries"):
            for folder, _, names in os.walk(OWN_CODE + package):
                ours = (name for name in names if name.endswith(".py") and name not in _TRACEABLE)
                rules.SKIP_DIRS.extend(os.path.join(folder, name) for name in ours if folder != _TRACEABLE_FOLDER)
        rules._recompile_re()
