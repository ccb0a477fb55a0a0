"""All that reading a run needs to know about each library. To add one, subclass LoaderTrace and list it here."""

import functools
from collections.abc import Callable

from looptrace.model.libraries.chain import GrainTrace, NodesTrace
from looptrace.model.libraries.dataloader import DataLoaderTrace
from looptrace.model.libraries.pipeline import PipelineTrace
from looptrace.model.libraries.watched import WatchedTrace, wraps_another
from looptrace.model.stacks import staged
from looptrace.model.tables import Capture
from looptrace.model.trace import LoaderTrace

KNOWN = "DataLoader, DALI pipeline, Grain dataset or torchdata Loader"
PLAINEST = {"in_order": True}
"""Settings whose plainest value is not zero."""
FIXED = {"batch_size", "drop_last", "pin_memory"}
"""Settings that are recorded, and cannot be predicted."""
_BY_KIND: dict[str, Callable[..., LoaderTrace]] = {
    "torch": DataLoaderTrace,
    "dali": PipelineTrace,
    "grain": GrainTrace,
    "nodes": NodesTrace,
    "watched": WatchedTrace,
}


def loader_traces(capture: Capture) -> list[LoaderTrace]:
    """Of the loaders that were used. One that was only built has nothing to show."""
    used = set(capture.epochs["loader"]) | set(capture.spans.filter(capture.spans["kind"] == "fetch")["loader"])
    stacks = functools.cache(lambda: staged(capture))
    traces: list[LoaderTrace] = [
        _BY_KIND[loader.kind](capture, loader, stacks)
        for loader in capture.loaders
        if loader.id in used or loader.facts.get("loads_for_all")
    ]
    traces = [trace for trace in traces if not wraps_another(trace, traces)]
    for trace in traces:
        trace.others = [other for other in traces if other is not trace]
    return traces
