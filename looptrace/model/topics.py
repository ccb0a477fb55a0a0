"""The fields that readers rely on in each topic's notes. Other topics and other fields are allowed.

A shape is a type, a range of integers, a slice of any numbers, a constant, `_Either`, `[shape]` for a list, a tuple
for a list of fixed length, `{str: shape}` for a mapping, or a dict of fields, in which "name?" may be absent.
"""

from typing import Any

Note = dict[str, Any]


class _Either:
    def __init__(self, *shapes: Any) -> None:
        self.shapes = shapes


def _or_null(shape: Any) -> _Either:
    return _Either(shape, None)


_ID, _AMOUNT, _INTEGER = range(2**31), range(2**63), range(-(2**63), 2**63)
_TIME, _FEW, _STATUS = range(2**61), range(2**16), range(-255, 256)
_WORKERS = range(4097)  # the replay acts out each one
_CORES, _TEXT, _TIME_IF_ANY = _or_null([_FEW]), _or_null(str), _or_null(_TIME)

_MACHINE = {
    "cores?": range(1, 2**16),
    "allowed_cores?": _CORES,
    "physical_cores?": _or_null(range(1, 2**16)),
    "cpu_quota?": _or_null(slice(0.001, 2**32)),
    "memory?": slice(0, 2**64),
    "shm_size?": _or_null(slice(0, 2**64)),
    "descriptor_limit?": _or_null(_INTEGER),
    "boot?": _TEXT,
    "clock_error?": _or_null(_AMOUNT),
}
_LOADER = {
    "key": str,
    "kind": _Either("torch", "dali", "grain", "nodes", "watched"),
    "title": str,
    "file": str,
    "line": _or_null(_INTEGER),
    "rank": _ID,
    "cores?": _CORES,
    "callers?": [(str, _or_null(_INTEGER))],
    "code?": [(str, _ID)],
    **{f"{name}?": _or_null(range(2**20)) for name in ("world_size", "keeps_one_in")},
    **{f"{name}?": _TEXT for name in ("purpose", "sampler", "start_method", "built_by")},
}
_LINK = {
    "name": str,
    "runs_on": _Either("caller", "threads", "processes", "prefetcher"),
    "width": _WORKERS,
    "buffer": _ID,
    "per_batch": slice(1e-6, 2**31),
    "settings?": {f"{field}?": str for field in ("width", "buffer", "ordered")},
    "ordered?": bool,
}
_CHAIN = {"settings": {"batch_size": _or_null(_AMOUNT)}, "sources": [_LINK]}
_LOADER_OF_KIND: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("grain", "nodes", "watched"), _CHAIN),
    "torch": {
        "settings": {
            "num_workers": _WORKERS,
            "prefetch_factor": _or_null(range(2**20)),
            "batch_size": _or_null(_AMOUNT),
            **dict.fromkeys(("persistent_workers", "in_order"), _Either(bool, _INTEGER, None)),
        },
    },
    "dali": {
        "settings": {
            **dict.fromkeys(("num_threads", "prefetch_queue_depth"), range(1, 2**16)),
            "batch_size": range(1, 2**31),
            "py_num_workers": _WORKERS,
            "source_queue_depth": _or_null(_FEW),
        },
        "sources": [{"name": str, "stateful": bool, "per_batch": bool, "parallel": bool}],
        "operators": {str: str},
        "operator_lines?": {str: (str, _or_null(_INTEGER))},
        "unordered_operators?": [str],
        "reordered_operators?": [str],
    },
}
_TOPICS: dict[str, dict[str, Any]] = {
    "run": {
        "command": [str],
        "way_in": str,
        "machine": _MACHINE,
        "time": _TIME,
        "watch?": [str],
        "budget?": _or_null(_AMOUNT),
    },
    "job": {"pid": _ID, "pauses?": [(_TIME, _TIME)], "raised?": str},
    "end": {
        "status": _or_null(_STATUS),
        "stopped": bool,
        "write_failure": _TEXT,
        "time": _TIME,
        "gave_up_after?": _or_null(slice(0, 2**40)),
    },
    "held": {"start": _TIME, "end": _TIME_IF_ANY},
    "relay": {"loader": str, "tid": _or_null(_AMOUNT)},
    "accelerator": {"library": str},
    "write-failed": {"at": _TIME},
    "window": {"start": _TIME, "end": _TIME},
    "process": {"parent": _ID},
    "thread": {"tid": _AMOUNT, "pid?": _ID, "time?": _TIME, "name?": _TEXT, "os_name?": str, "loader?": str},
    "seen": {"pid": _ID, "parent": _ID, "name": str, "time": _TIME},
    "gone": {"pid": _ID, "time": _TIME},
    "subject": {
        "id": range(2**32),
        "loader?": str,
        **{f"{name}?": _TEXT for name in ("name", "operator", "stage", "site")},
        **{f"{name}?": _FEW for name in ("source", "worker_id")},
    },
    "loader": _LOADER,
    "dali-threads": {"loader": str, "obstacles": {str: _TEXT}, "already_built": bool},
    "unreached-workers": {"loader": str, "pids": [_or_null(_ID)]},
    "worker": {"loader": str, "epoch": range(-1, 2**31), "worker_id": _FEW},
    "ready": {"time": _TIME, "cores": _CORES, "compute_threads?": _or_null(_FEW), "cpu?": _AMOUNT, "queued?": _AMOUNT},
    "worker-exit": {"pid": _ID, "status": _STATUS, "time": _TIME},
    "dataset": {
        "epoch": range(-1, 2**31),
        "loader?": str,
        "scalars": {str: str},
        "lengths": {str: _AMOUNT},
        "stores": {str: _Either((_AMOUNT, None, _or_null(_AMOUNT)), (_AMOUNT, int, _AMOUNT))},
        "generators": {str: (str, str)},
        "files?": {str: (_AMOUNT, _AMOUNT)},
        "held?": _AMOUNT,
    },
    "stall": {"pid": _ID, "time": _TIME, "since": _TIME, "doing": str, "blocked": _TEXT, "stack": [str]},
    "budget": {"size": _AMOUNT, "thinned_at": _TIME_IF_ANY, "spent_at": _TIME_IF_ANY},
    "tally": {"key": str, "subject": range(2**32), "name": str, "since": _TIME, "at": _AMOUNT},
    "digest": {"loader": str, "start": _TIME, "end": _TIME, "kinds": {str: (_AMOUNT,) * 4}},
    "retained": {"loader": str, "epoch": _ID, **dict.fromkeys(("batches", "watched", "alive", "bytes"), _AMOUNT)},
    "batch": {"loader": str, "tensors": slice(0, 2**40), "bytes": slice(0, 2**64)},
    "feeds": {"loader": str, "into": str},
    "watching": {"name": str},
    "unwatchable": {"name": str},
    "watchable": {"names": [str]},
    "rebuilt": {"loader": str},
    "fed-by-hand": {"loader": str, "how": str, "file": str, **dict.fromkeys(("first_line", "from_line", "line"), _ID)},
    "raised": {"type": str, "time": _TIME},
    "debugger": {"start": _TIME, "end": _TIME_IF_ANY},
    "rank": {"rank": _ID, "world_size": range(1, 2**20)},
    "device": {"tid": _AMOUNT, "index": _FEW, "uuid": _TEXT},
    "gpu": {"number": _FEW, "uuid": str, "is_visible": bool},
    "met": {"start": _TIME, "end": _TIME},
    "probe-failed": {"observes": str, "error": str},
    "no-detail": {"reason": str},
    "no-stacks": {"reason": str},
    "function": {"id": range(2**32), "file": str, "name": str, "first_line": range(-(2**31), 2**31)},
    "blocker": {"id": _FEW, "name": str},
}
TIME_FIELDS = {
    topic: [name.rstrip("?") for name, shape in fields.items() if shape is _TIME or shape is _TIME_IF_ANY]
    for topic, fields in _TOPICS.items()
}


def check_note(note: Any) -> Note:
    """Raises a ValueError that says what is wrong with it."""
    if not _fits(note, {"topic": str}):
        raise ValueError("a note has no topic")
    wrong = _wrong_field(note, _TOPICS.get(topic := note["topic"], {}))
    if topic == "loader":
        wrong = wrong or _wrong_field(note, _LOADER_OF_KIND[note["kind"]])
    elif topic == "dataset" and "loader" not in note:  # a worker's
        wrong = wrong or _wrong_field(note, {"samples": [str]})
    if wrong:
        raise ValueError(f"one {topic!r} note has no valid {wrong!r}")
    return dict(note)


def _wrong_field(value: dict[str, Any], fields: dict[str, Any]) -> str | None:
    for label, shape in fields.items():
        name = label.rstrip("?")
        if not (_fits(value[name], shape) if name in value else name != label):
            return name
    return None


def _fits(value: Any, shape: Any) -> bool:
    match shape:
        case range():
            return type(value) is int and value in shape
        case type():
            return type(value) is shape
        case slice():
            return type(value) in (int, float) and bool(shape.start <= value < shape.stop)
        case _Either():
            return any(_fits(value, alternative) for alternative in shape.shapes)
        case list():
            return type(value) is list and all(_fits(item, shape[0]) for item in value)
        case tuple():
            return type(value) is list and len(value) == len(shape) and all(map(_fits, value, shape))
        case dict() if str in shape:
            return type(value) is dict and all(_fits(item, shape[str]) for item in value.values())
        case dict():
            return type(value) is dict and not _wrong_field(value, shape)
    return bool(value == shape)
