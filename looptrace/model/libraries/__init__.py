"""All that reading a run needs to know about each library. To add one, subclass LoaderTrace and list it here."""

import functools

from looptrace.model.libraries.dataloader import DataLoaderTrace
from looptrace.model.libraries.pipeline import PipelineTrace
from looptrace.model.stacks import staged
from looptrace.model.tables import Capture
from looptrace.model.trace import LoaderTrace

KNOWN = "DataLoader or DALI pipeline"
PLAINEST = {"in_order": True}
"""Settings whose plainest value is not zero."""
FIXED = {"batch_size", "drop_last", "pin_memory"}
"""Settings that are recorded, and cannot be predicted."""
_BY_KIND: dict[str, type[DataLoaderTrace | PipelineTrace]] = {"torch": DataLoaderTrace, "dali": PipelineTrace}


def loader_traces(capture: Capture) -> list[LoaderTrace]:
    """Of the loaders that were used. One that was only built has nothing to show."""
    used = set(capture.epochs["loader"]) | set(capture.spans.filter(capture.spans["kind"] == "fetch")["loader"])
    stacks = functools.cache(lambda: staged(capture))
    traces: list[LoaderTrace] = [
        _BY_KIND[loader.kind](capture, loader, stacks)
        for loader in capture.loaders
        if loader.id in used or loader.facts.get("loads_for_all")
    ]
    for trace in traces:
        trace.others = [other for other in traces if other is not trace]
    return traces
