"""Tells the device's clock when a CUDA graph is being captured, since querying an event then would break the capture.

These hooks belong to that clock's probe, so that if they fail the clock is turned off too.
"""

from types import ModuleType
from typing import Any

from looptrace.probes.device import captures, probe
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder


def _begin_capture(_: Recorder, graph: Any, /, *__: object, **___: object) -> Hook:
    if id(graph) in captures.graphs:  # torch refuses to begin it twice, and the first capture goes on
        return
    with captures.lock:
        captures.graphs.add(id(graph))
    _result, error = yield None
    if error:
        captures.graphs.discard(id(graph))


def _end_capture(_: Recorder, graph: Any, /, *__: object, **___: object) -> Hook:
    yield None
    captures.graphs.discard(id(graph))


def _watch(graph_type: type) -> None:
    for name in filter(vars(graph_type).__contains__, ("capture_end", "capture_end_pre")):
        session.on_stop(probe.patch(graph_type, name, _end_capture))
    session.on_stop(probe.patch(graph_type, "capture_begin", _begin_capture))


@probe.on_import("torch.cuda.graphs")
def _watch_cuda_graphs(graphs: ModuleType) -> None:
    _watch(graphs.CUDAGraph)


@probe.on_import("torch.accelerator.graphs")
def _watch_accelerator_graphs(graphs: ModuleType) -> None:
    _watch(graphs.Graph)
