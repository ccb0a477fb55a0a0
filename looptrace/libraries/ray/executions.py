"""What the notes of all processes say together: the plan that each epoch of a loader ran."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from looptrace.libraries.ray.plan import Operator, label_of
from looptrace.read.notes import AMOUNT, FEW, ID, INTEGER, Either, or_null
from looptrace.read.tables import Loader, Process

_TIME, _PLACE, _FIGURE = range(2**61), (str, ID), slice(0, 2**40)
_STEP = {
    "name": str,
    "function": or_null(str),
    "is_sized": bool,
    "mark": ID,
    "place": or_null(_PLACE),
    "transforms": FEW,
}
_OPERATOR = {
    "kind": Either("tasks", "actors", "barrier", "other"),
    "steps": [_STEP],
    "inputs": [FEW],
    "mark": ID,
    "least": ID,
    "limit": or_null(range(1, 2**31)),
    "cpus": _FIGURE,
    "needs_more_than_cpus": bool,
    "setting": or_null(str),
}
TOPICS: dict[str, dict[str, Any]] = {
    "ray-step": {"mark": ID, "place": _PLACE},
    "ray-plan": {"key": ID, "operators": [_OPERATOR], "splits": range(1, 2**20), "blocks": or_null(INTEGER)},
    "ray-execution": {"execution": ID, "plan": ID, "time": _TIME},
    "ray-cpus": {"execution": ID, "cpus": _FIGURE},
    "ray-end": {"execution": ID, "time": _TIME, "totals": [(AMOUNT, _FIGURE)]},
    "ray-epoch": {"of": str, "epoch": ID, "execution": ID},
    "ray-caller": {"tid": AMOUNT},
}


class Plan(NamedTuple):
    operators: list[Operator]
    splits: int = 1
    """How many loops share its output."""
    blocks: int | None = None
    """How many its source was asked for, if `override_num_blocks` decides that."""


class Execution(NamedTuple):
    """Times are the run's."""

    key: int
    plan: Plan
    start: int
    cpus: float
    """Those of the cluster that Ray left to it."""
    totals: list[tuple[int, float]]
    """By Ray's own count, each operator's blocks and seconds. Empty if it was never shut down."""
    epochs: dict[int, int]
    """By the id of each loader that read it, in which of its epochs."""

    @property
    def owner(self) -> tuple[int, int]:
        """The loader and the epoch that its spans are given to."""
        return min(self.epochs.items())


def executions_of(loaders: list[Loader], processes: list[Process]) -> list[Execution]:
    """Those that these loaders read. If a loader's plan changed between epochs, only the commonest is kept."""
    notes: dict[str, list[tuple[dict[str, Any], int]]] = defaultdict(list)
    for process in processes:
        for note in (note for note in process.notes if note["topic"] in TOPICS):
            notes[note["topic"]].append((note, process.shift))
    ids, readers = {loader.key: loader.id for loader in loaders}, defaultdict[int, dict[int, int]](dict)
    for note, _ in (pair for pair in notes["ray-epoch"] if pair[0]["of"] in ids):
        readers[note["execution"]][ids[note["of"]]] = note["epoch"]
    places = _places([note for note, _ in notes["ray-step"]])
    plans = {note["key"]: _plan(note, places) for note, _ in notes["ray-plan"]}
    cpus = {note["execution"]: note["cpus"] for note, _ in notes["ray-cpus"]}
    totals = {note["execution"]: note["totals"] for note, _ in notes["ray-end"]}
    found = [
        Execution(key, plans[note["plan"]], note["time"] + shift, cpus.get(key, 0), totals.get(key, []), readers[key])
        for note, shift in notes["ray-execution"]
        if (key := note["execution"]) in readers and note["plan"] in plans
    ]
    counts = Counter((each.owner[0], _shape(each.plan)) for each in found)
    commonest = dict(pair for pair, _ in reversed(counts.most_common()))
    return sorted((x for x in found if _shape(x.plan) == commonest[x.owner[0]]), key=lambda each: each.start)


def _shape(plan: Plan) -> tuple[object, ...]:
    return tuple((operator["kind"], label_of(operator)) for operator in plan.operators)


def _places(notes: list[dict[str, Any]]) -> dict[int, tuple[str, int] | None]:
    """None where steps that cannot be told apart were added on different lines."""
    places: dict[int, tuple[str, int] | None] = {}
    for mark, place in ((note["mark"], tuple(note["place"])) for note in notes):
        places[mark] = place if places.get(mark, place) == place else None
    return places


def _plan(note: dict[str, Any], places: dict[int, tuple[str, int] | None]) -> Plan:
    operators: Any = [
        {
            **operator,
            "inputs": [each for each in operator["inputs"] if each < number],
            "steps": [{**x, "place": tuple(x["place"] or ()) or places.get(x["mark"])} for x in operator["steps"]],
        }
        for number, operator in enumerate(note["operators"])
    ]
    return Plan(operators, note["splits"], note["blocks"])
