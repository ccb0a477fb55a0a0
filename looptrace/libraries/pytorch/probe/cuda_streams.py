"""Tells the device's clock which CUDA streams the loop's thread works on.

The public functions that switch streams are left alone, because `torch.compile` and TorchScript know them by identity.
"""

import sys
from types import ModuleType

from looptrace.probes.device import probe
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_SETTERS = ("_cuda_setStream", "_accelerator_setStream")  # a build without CUDA lacks one, and an older one the other


def _switch(recorder: Recorder, /, *_: object, **__: object) -> Hook:
    if clock := recorder.local.device:
        yield None
        clock.streams.note_switch()


@probe.on_import("torch.cuda.streams")
def _watch_switches(streams: ModuleType) -> None:
    bindings = sys.modules["torch._C"]
    for name in filter(vars(bindings).__contains__, _SETTERS):
        session.on_stop(probe.patch(bindings, name, _switch))
    if hasattr(streams.Stream, "__enter__"):  # `with stream:` switches in C++
        for name in ("__enter__", "__exit__"):
            session.on_stop(probe.patch(streams.Stream, name, _switch))
