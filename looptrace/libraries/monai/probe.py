"""Times MONAI's transforms, which are all called through one function."""

from types import ModuleType

from looptrace.probes.inside.transforms import time_calls
from looptrace.record.probe import Probe

probe = Probe("MONAI's transforms")


@probe.on_import("monai.transforms.transform")
def _watch_transforms(module: ModuleType) -> None:
    time_calls(module, "_apply_transform")
