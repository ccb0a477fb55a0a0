"""Keeps `torch.compile` out of looptrace's wrappers, as it keeps out of the DataLoader that they wrap."""

import os
from types import ModuleType

from looptrace.record import session
from looptrace.record.probe import Probe

probe = Probe("torch.compile")

# These wrap code that should be compiled, so the compiler must trace through them. They do nothing while it does.
_TRACEABLE = (
    "record/span.py",
    "record/compiling.py",
    "probes/inside/transforms.py",
    "libraries/nodes/compiled.py",
    "libraries/watched/probe/",
)


@probe.on_import("torch._dynamo.trace_rules")
@probe.on_import("torch._dynamo.skipfiles")  # before torch 2.3
def _skip_our_files(rules: ModuleType) -> None:
    own, *plug_ins = session.own_code
    if hasattr(rules, "SKIP_DIRS") and own + "format" not in rules.SKIP_DIRS:
        rules.SKIP_DIRS.extend([own + "format", *plug_ins])
        traceable = tuple(own + name for name in _TRACEABLE)
        for package in ("record", "probes", "libraries"):
            for folder, _, names in os.walk(own + package):
                files = (os.path.join(folder, name) for name in names if name.endswith(".py"))
                rules.SKIP_DIRS.extend(file for file in files if not file.startswith(traceable))
        rules._recompile_re()
