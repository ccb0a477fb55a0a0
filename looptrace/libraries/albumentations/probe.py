"""Times Albumentations' transforms and their compositions."""

from looptrace.libraries.albumentations import LIBRARY
from looptrace.probes.inside.transforms import time_classes
from looptrace.record.probe import Probe

probe = Probe("Albumentations' transforms")

for _module in LIBRARY.probes:
    probe.on_import(_module)(time_classes)
