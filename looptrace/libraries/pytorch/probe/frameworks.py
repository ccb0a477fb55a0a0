"""What training frameworks do to DataLoaders: build them in hooks, copy them, read ahead and batch for them."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from time import monotonic_ns
from types import FrameType
from typing import Any, NamedTuple

from looptrace.libraries.pytorch.probe.requests import Request, users_request
from looptrace.probes.callers import CallSite, call_site
from looptrace.record.identity import world_size
from looptrace.record.recorder import Attachments

PLAIN_SEQUENCES = (list, tuple, range)

# Functions that copy a loader with other settings, each with the parameter that holds the original.
_COPIERS = {
    "_reinstantiate_wrapped_cls": "orig_object",  # Lightning
    "prepare_data_loader": "dataloader",  # Accelerate
    "skip_first_batches": "dataloader",
}
# Functions that build any loader, each with the parameter that says what it is for.
_BUILDERS = {"create_loader": "is_training", "get_dataloader": "mode"}  # timm's, and Ultralytics'
_PURPOSES: dict[object, str] = {True: "train", False: "val", "train": "train", "val": "val"}
_ACCELERATE = "accelerate.data_loader"
_HOOK = re.compile(r"(?:get_)?(train|val|eval|test|predict)_dataloader")  # Lightning's, and Hugging Face Trainer's

_origins = Attachments()  # unlike a recorder's state, this holds across forks and runs
built_at: Counter[CallSite] = Counter()


class Origin(NamedTuple):
    site: CallSite
    time: int
    purpose: str | None = None
    """"train", "val" and so on, where a framework's hook built the loader."""
    built_by: str | None = None
    """The package of that hook."""
    is_copy: bool = False
    request: Request | None = None


def remember_origin(dataloader: Any, workers: object) -> None:
    origin = _origin_of_caller()
    _origins.set(dataloader, origin if origin.is_copy else origin._replace(request=users_request(workers)))
    built_at[origin.site] += not origin.is_copy


def origin_of(dataloader: Any) -> Origin:
    return _origins.get(dataloader) or Origin(call_site(), monotonic_ns())


def _origin_of_caller() -> Origin:
    for frame in _callers():
        name, package = frame.f_code.co_name, str(frame.f_globals.get("__name__")).partition(".")[0]
        if name in _COPIERS and (original := _origins.get(frame.f_locals.get(_COPIERS[name]))):
            return Origin(*original)._replace(time=monotonic_ns(), is_copy=True)
        if hook := _HOOK.fullmatch(name):
            key = frame.f_locals.get("dataloader_key") if name == "get_eval_dataloader" else None
            return Origin(call_site(), monotonic_ns(), key if type(key) is str else hook[1], package)
        if name in _BUILDERS and _BUILDERS[name] in frame.f_code.co_varnames:
            purpose = _PURPOSES.get(told) if type(told := frame.f_locals.get(_BUILDERS[name])) in (bool, str) else None
            return Origin(call_site(), monotonic_ns(), purpose, package)
    return Origin(call_site(), monotonic_ns())


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def framework_facts(dataset: Any) -> dict[str, Any]:
    """Whether the caller holds one batch back from the loop, to know which is the last; whether the first rank loads
    for all of them; and whether each rank reads the whole stream to keep one part of it."""
    # No list of frames is kept: it would hold this one, and that cycle would keep every caller's locals alive.
    modules = {frame.f_globals.get("__name__") for frame in _callers()}
    in_lightning = not modules.isdisjoint(("lightning.pytorch.loops.fetchers", "pytorch_lightning.loops.fetchers"))
    in_accelerate = [
        type(frame.f_locals.get("self")).__name__
        for frame in _callers()
        if frame.f_globals.get("__name__") == _ACCELERATE
    ]
    is_sharded = (type(dataset).__module__, type(dataset).__name__) == (_ACCELERATE, "IterableDatasetShard")
    return {
        "reads_ahead": bool(in_accelerate) or (in_lightning and not hasattr(type(dataset), "__len__")),
        "loads_for_all": "DataLoaderDispatcher" in in_accelerate and (world_size() or 1) > 1,
        "keeps_one_in": int(dataset.num_processes) if is_sharded else None,
    }


def yields_batches(dataset: Any) -> bool:
    """Whether this is a WebDataset that collates its own batches."""
    stages = getattr(dataset, "__dict__", {}).get("pipeline")
    for stage in reversed(stages) if type(stages) is list else ():
        if type(stage).__module__ == "webdataset.filters" and type(stage).__name__ == "FilterFunction":
            name = getattr(stage.f, "__name__", None)
            if name in ("_batched", "_unbatched"):
                return name == "_batched" and stage.kw.get("collation_fn", True) is not None
    return False


def is_array(value: Any) -> bool:
    kind = type(value)
    return (kind.__module__, kind.__name__) in (("numpy", "ndarray"), ("torch", "Tensor")) and value.ndim > 0
