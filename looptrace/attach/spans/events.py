"""Writes a process's worked-out spans in the capture format."""

import numpy as np

from looptrace.attach.held_file import HeldFile
from looptrace.attach.spans.estimate import CPU, QUEUED, Array
from looptrace.attach.spans.sheet import Spans
from looptrace.format import EVENT_FIELDS, Block, Kind, Layout, Outcome, Stream

_EVENT = np.dtype([(name, "<" + code) for name, code in EVENT_FIELDS.items()])


def write_events(file: HeldFile, all_spans: list[Spans]) -> None:
    subjects: dict[tuple[tuple[str, object], ...], int] = {}
    tables = [np.empty(0, _EVENT)]
    for spans in all_spans:
        fields = {name: value for name, value in spans.subject.items() if value is not None}
        if (key := tuple(fields.items())) not in subjects:
            subjects[key] = len(subjects) + 1
            file.note("subject", id=subjects[key], **fields)
        events = np.zeros(len(spans.start), _EVENT)
        events["subject"], events["count"] = subjects[key], spans.size
        for name in ("kind", "tid", "start", "epoch", "batch", "value", "outcome"):
            events[name] = getattr(spans, name)
        events["end"] = np.where(events["outcome"] == Outcome.OPEN, 0, np.maximum(spans.start, spans.end))
        events["cpu"], events["queued"] = spans.amounts[:, CPU], spans.amounts[:, QUEUED]
        if spans.kind is Kind.FETCH:
            blocks = _blocks(spans, events)
            events["value"] = file.append_blocks(blocks.tobytes()) + blocks[0].nbytes * np.arange(len(blocks))
        tables.append(events)
    events = np.concatenate(tables)
    file.append(Stream.EVENTS, events[np.argsort(events["start"], kind="stable")].tobytes())


def _blocks(spans: Spans, events: Array) -> Array:
    """Samples have no times of their own, apart from the one that an open fetch is on."""
    blocks = np.zeros((len(events), Block.STAMPS + (3 if spans.sample else 1)), "<i8")
    blocks[:, Block.PROCESS_CPU] = events["cpu"] + spans.others
    blocks[:, Block.COLLATE_START] = spans.collate_start
    if spans.sample:
        index, since = spans.sample
        blocks[:, [Block.SIZE, Block.LAYOUT, Block.STAMPS, -1]] = 1, Layout.INDICES, since, index
    return blocks
