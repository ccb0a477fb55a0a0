"""Times the stages of a StreamingDataset: it reads an item, decodes its fields and applies the user's transforms."""

import sys
from types import ModuleType
from typing import Any

from looptrace.probes.dataset_state.snapshot import NOT_ENTERED
from looptrace.probes.inside.stream_places import remember_places
from looptrace.probes.inside.streams import Stage, time_method
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder

MODULE = "litdata.streaming.dataset"

probe = Probe("the stages of litdata streams")

# A dataset makes its reader on first use, whose tables would pass for a cache that has filled.
NOT_ENTERED.add("litdata.streaming.cache")

_READ, _DECODE = Stage("read", "read"), Stage("decode", "decode", is_inner=True)
# Numbers, text and arrays decode faster than they could be timed, so they count as reading.
_COSTLY_FORMATS = ("PIL", "JPEG", "JPEGArray", "Image", "TIFF", "Video", "Audio", "Nifti", "Mesh", "PDF", "Pickle")

_transforms = Attachments()  # for each dataset, its stage in a list


def _transform(dataset: Any) -> Stage | None:
    """All that the dataset does beside reading. That is a stage if the user gave it a transform or a __getitem__."""
    if known := _transforms.get(dataset):
        return known[0]  # type: ignore[no-any-return]
    kind = type(dataset)
    given = vars(dataset).get("transform", getattr(kind, "transform", None))
    functions = list(given) if type(given) is list else [] if given is None else [given]
    if kind.__getitem__ is not sys.modules[MODULE].StreamingDataset.__getitem__:
        functions.append(kind.__getitem__)
    stage = Stage.calling("transform", "map", functions) if functions else None
    _transforms.set(dataset, [stage])
    return stage


@probe.on_import(MODULE)
def _watch_stages(module: ModuleType) -> None:
    time_method(probe, module.StreamingDataset, "__next__", _transform)
    reader = sys.modules["litdata.streaming.reader"].BinaryReader
    for name in vars(reader).keys() & {"read", "read_fast_local"}:
        time_method(probe, reader, name, lambda _: _READ)
    for name in _COSTLY_FORMATS:
        serializer = vars(sys.modules["litdata.streaming.serializers"]).get(f"{name}Serializer")
        if serializer and "deserialize" in vars(serializer):
            time_method(probe, serializer, "deserialize", lambda _: _DECODE)


@probe.around(MODULE, "StreamingDataset.__init__")
def _remember_places(recorder: Recorder, dataset: Any, /, *_: object, **__: object) -> Hook:
    _result, error = yield None
    if error is None:
        remember_places(recorder, dataset, (_READ, _transform(dataset)), ())
        _transforms.set(dataset, None)  # a subclass may yet set its transform
