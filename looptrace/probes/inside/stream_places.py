"""Remembers the line that added each stage of a stream. It is kept beside the stream, which must pickle as before."""

import itertools
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from looptrace.probes.callers import call_site
from looptrace.probes.introspection import attributes, is_scalar
from looptrace.record.recorder import Attachments, Recorder

if TYPE_CHECKING:
    from looptrace.probes.inside.streams import Stage

_MOST_OBJECTS, _WIDEST, _MOST_NOTES = 300, 32, 200

Places = dict[str, tuple[str, int] | None]
"""By a stage's key. None where stages that cannot be told apart were added on different lines."""

_places = Attachments()  # unlike a recorder's state, this holds across forks and runs
_is_any_known = False


def remember_places(
    recorder: Recorder, stream: Any, stages: Iterable["Stage | None"], made_from: Iterable[Any]
) -> None:
    """The line that is running added those of the stream's stages that the streams it was made from do not have."""
    global _is_any_known
    _is_any_known, site = True, call_site()[0]
    places = {stage.key: site for stage in stages if stage} | _merged(map(_places.get, made_from))
    _places.set(stream, places)
    if producer := recorder.local.producer:  # a dataset is building it as it loads
        _note(recorder, producer.loader, places)


def note_places(recorder: Recorder, loader: str, dataset: Any) -> None:
    """Of the streams that a loader's dataset is or holds."""
    pending, seen, found = deque([dataset] * _is_any_known), set[int](), []
    while pending and len(seen) < _MOST_OBJECTS:
        if is_scalar(value := pending.popleft()) or id(value) in seen:
            continue
        seen.add(id(value))
        if places := _places.get(value):
            found.append(places)
        elif type(value) is list or type(value) is tuple:
            pending.extend(value[:_WIDEST])
        else:
            pending.extend(itertools.islice((value if type(value) is dict else attributes(value)).values(), _WIDEST))
    _note(recorder, loader, _merged(found))


def _merged(parts: Iterable[Places | None]) -> Places:
    merged: Places = {}
    for key, site in (item for places in parts if places for item in places.items()):
        merged[key] = site if merged.get(key, site) == site else None
    return merged


def _note(recorder: Recorder, loader: str, places: Places) -> None:
    noted = recorder.shared.setdefault("stream_places", set())
    if places and len(noted) < _MOST_NOTES and (content := (loader, *places.items())) not in noted:
        noted.add(content)
        recorder.note("stream-places", loader=loader, places=places)
