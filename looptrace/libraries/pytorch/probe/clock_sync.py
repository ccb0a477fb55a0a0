"""A moment at which every rank is provably inside one call. It bounds the offsets between their hosts' clocks."""

import sys
from time import monotonic_ns
from typing import Any

from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("DistributedDataParallel's start")


@probe.around("torch.nn.parallel.distributed", "DistributedDataParallel.__init__")
def _meet(recorder: Recorder, model: Any, /, *_: object, **options: object) -> Hook:
    """The constructor gathers the shapes of every rank's parameters, so none leaves before all have entered."""
    start = monotonic_ns()
    _result, error = yield None
    everyone = sys.modules["torch.distributed"].group.WORLD
    if error is None and options.get("init_sync", True) and vars(model).get("process_group") is everyone:
        recorder.note("met", start=start, end=monotonic_ns())
