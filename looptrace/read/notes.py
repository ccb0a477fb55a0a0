"""The fields that readers rely on in each topic's notes. Other topics and other fields are allowed.

A shape is a type, a range of integers, a slice of any numbers, a constant, `Either`, `[shape]` for a list, a tuple
for a list of fixed length, `{str: shape}` for a mapping, or a dict of fields, in which "name?" may be absent.
"""

from typing import Any

from looptrace.read.dialect import dialect_of, dialects

Note = dict[str, Any]


class Either:
    def __init__(self, *shapes: Any) -> None:
        self.shapes = shapes


def or_null(shape: Any) -> Either:
    return Either(shape, None)


ID, AMOUNT, INTEGER = range(2**31), range(2**63), range(-(2**63), 2**63)
_TIME, FEW, _STATUS = range(2**61), range(2**16), range(-255, 256)
WORKERS = range(4097)  # a simulation acts out each one
_CORES, _TEXT, _TIME_IF_ANY = or_null([FEW]), or_null(str), or_null(_TIME)

_PLACE = or_null((str, ID))

_MACHINE = {
    "cores?": range(1, 2**16),
    "allowed_cores?": _CORES,
    "physical_cores?": or_null(range(1, 2**16)),
    "cpu_quota?": or_null(slice(0.001, 2**32)),
    "memory?": slice(0, 2**64),
    "memory_limit?": or_null(slice(0, 2**64)),
    "shm_size?": or_null(slice(0, 2**64)),
    "descriptor_limit?": or_null(INTEGER),
    "boot?": _TEXT,
    "clock_error?": or_null(AMOUNT),
}
_LOADER = {
    "key": str,
    "kind": str,
    "settings": {str: Either(int, bool, None)},
    "title": str,
    "file": str,
    "line": or_null(INTEGER),
    "rank": ID,
    "cores?": _CORES,
    "callers?": [(str, or_null(INTEGER))],
    "code?": [(str, ID)],
    "joined_at?": or_null(ID),
    "queued_for_a_lock?": slice(0, 1.001),
    **{f"{name}?": or_null(range(2**20)) for name in ("world_size", "keeps_one_in")},
    **{f"{name}?": _TEXT for name in ("purpose", "sampler", "start_method", "built_by")},
}
_TOPICS: dict[str, dict[str, Any]] = {
    "run": {
        "command": [str],
        "way_in": str,
        "machine": _MACHINE,
        "time": _TIME,
        "watch?": [str],
        "budget?": or_null(AMOUNT),
        "watching?": {
            **dict.fromkeys(("interval", "job_began"), AMOUNT),
            "remarks": [str],
            "standstill": or_null([str]),
            "sources": or_null({str: str}),
        },
    },
    "job": {"pid": ID, "pauses?": [(_TIME, _TIME)], "raised?": str},
    "end": {
        "status": or_null(_STATUS),
        "stopped": bool,
        "write_failure": _TEXT,
        "time": _TIME,
        "died_in_block?": bool,
        "gave_up_after?": or_null(slice(0, 2**40)),
    },
    "held": {"start": _TIME, "end": _TIME_IF_ANY},
    "checking": {"start": _TIME, "end": _TIME},
    "relay": {"loader": str, "tid": or_null(AMOUNT)},
    "accelerator": {"library": str},
    "write-failed": {"at": _TIME},
    "window": {"start": _TIME, "end": _TIME},
    "process": {"parent": ID},
    "thread": {"tid": AMOUNT, "pid?": ID, "time?": _TIME, "name?": _TEXT, "os_name?": str, "loader?": str},
    "seen": {"pid": ID, "parent": ID, "name": str, "time": _TIME},
    "gone": {"pid": ID, "time": _TIME},
    "subject": {
        "id": range(2**32),
        "loader?": str,
        **{f"{name}?": _TEXT for name in ("name", "operator", "stage", "site")},
        **{f"{name}?": FEW for name in ("source", "worker_id")},
    },
    "loader": _LOADER,
    "unreached-workers": {"loader": str, "pids": [or_null(ID)]},
    "worker": {"loader": str, "epoch": range(-1, 2**31), "worker_id": FEW},
    "shared": {"name": str},
    "ready": {"time": _TIME, "cores": _CORES, "compute_threads?": or_null(FEW), "cpu?": AMOUNT, "queued?": AMOUNT},
    "worker-exit": {"pid": ID, "status": _STATUS, "time": _TIME},
    "dataset": {
        "epoch": range(-1, 2**31),
        "loader?": str,
        "scalars": {str: str},
        "lengths": {str: AMOUNT},
        "stores": {str: Either((AMOUNT, None, or_null(AMOUNT)), (AMOUNT, int, AMOUNT))},
        "generators": {str: (str, str)},
        "files?": {str: (AMOUNT, AMOUNT)},
        "held?": AMOUNT,
        "identity?": or_null((str, ID)),
    },
    "mutated": {"loader?": str, "name": str, "length": AMOUNT, "how": str, "place": _PLACE},
    "growth": {
        "loader?": str,
        "fetches": range(1, 2**63),
        "containers": {str: {"gained": AMOUNT, "is_light": bool, "place": _PLACE}},
        **dict.fromkeys(("memory?", "descriptors?"), AMOUNT),
    },
    "loop": {"loader": str, "file?": str, "lines?": (ID, ID), "evaluates?": bool, "picks_by_rank?": bool},
    "first-batches": {"loader": str, "checksum": ID},
    "tensors": dict.fromkeys(("elements", "shown", "hidden"), AMOUNT),
    "stall": {
        "pid": ID,
        "time": _TIME,
        "since": _TIME,
        "doing": str,
        "blocked": _TEXT,
        "stack": [str],
        "running_on?": or_null([(str, ID, str)]),
    },
    "budget": {"size": AMOUNT, "thinned_at": _TIME_IF_ANY, "spent_at": _TIME_IF_ANY},
    "tally": {"key": str, "subject": range(2**32), "name": str, "since": _TIME, "at": AMOUNT},
    "stream-stage": {
        **dict.fromkeys(("observer", "key", "name", "role"), str),
        **dict.fromkeys(("is_inner", "has_pool"), bool),
        **dict.fromkeys(("function", "advice"), _TEXT),
        "subject": range(2**32),
        "at": AMOUNT,
        "consumer": or_null(AMOUNT),
    },
    "stream-places": {"loader": str, "places": {str: or_null((str, ID))}},
    "left-behind": {"loader": str, "since": _TIME, "time": _TIME, "place": _PLACE},
    "digest": {"loader": str, "start": _TIME, "end": _TIME, "kinds": {str: (AMOUNT,) * 4}},
    "retained": {"loader": str, "epoch": ID, **dict.fromkeys(("batches", "watched", "alive", "bytes"), AMOUNT)},
    "batch": {"loader": str, "tensors": slice(0, 2**40), "bytes": slice(0, 2**64)},
    "feeds": {"loader": str, "into": str},
    "watching": {"name": str},
    "unwatchable": {"name": str},
    "watchable": {"names": [str]},
    "unseen": {"reason": str},
    "rebuilt": {"loader": str},
    "fed-by-hand": {"loader": str, "how": str, "file": str, **dict.fromkeys(("first_line", "from_line", "line"), ID)},
    "raised": {"type": str, "time": _TIME},
    "debugger": {"start": _TIME, "end": _TIME_IF_ANY},
    "rank": {"rank": ID, "world_size": range(1, 2**20)},
    "device": {"tid": AMOUNT, "index": FEW, "uuid": _TEXT},
    "gpu": {"number": FEW, "uuid": str, "is_visible": bool},
    "met": {"start": _TIME, "end": _TIME},
    "probe-failed": {"observes": str, "error": str},
    "no-detail": {"reason": str},
    "no-stacks": {"reason": str},
    "function": {"id": range(2**32), "file": str, "name": str, "first_line": range(-(2**31), 2**31)},
    "library": {"folder": str},
    "blocker": {"id": FEW, "name": str},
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
    if topic not in _TOPICS:
        wrong = _wrong_field(note, next((each.topics[topic] for each in dialects() if topic in each.topics), {}))
    elif topic == "loader":
        wrong = wrong or _wrong_field(note, dialect_of(note["kind"]).loader_fields)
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
        case Either():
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
