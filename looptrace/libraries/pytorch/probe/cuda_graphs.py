"""Tells the device's clock when a CUDA graph is being captured, since querying an event then would break the capture.

These hooks belong to that clock's probe, so that if they fail the clock is turned off too.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from looptrace.probes.device import capture_lock, graphs_in_capture, probe
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder


def _begin_capture(_: Recorder, graph: Any, /, *__: object, **___: object) -> Hook:
    with capture_lock:
        graphs_in_capture.add(id(graph))
    _result, error = yield None
    if error:
        graphs_in_capture.discard(id(graph))


def _end_capture(_: Recorder, graph: Any, /, *__: object, **___: object) -> Hook:
    yield None
    graphs_in_capture.discard(id(graph))


@probe.on_import("torch.cuda.graphs")
def _watch_captures(graphs: ModuleType) -> Callable[[], None]:
    for name in filter(vars(graphs.CUDAGraph).__contains__, ("capture_end", "capture_end_pre")):
        session.on_stop(probe.patch(graphs.CUDAGraph, name, _end_capture))
    return probe.patch(graphs.CUDAGraph, "capture_begin", _begin_capture)
