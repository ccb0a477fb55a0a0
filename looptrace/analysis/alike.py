"""Ranks that behave alike are told as one."""

from looptrace.analysis.schema import Json

_SAME_WAIT = 0.15


def mark_alike_ranks(entries: list[Json]) -> None:
    """Gives each loader the `alike_ranks` that have its findings and about its wait. The first stands for them all."""
    groups: dict[tuple[str, ...], list[list[Json]]] = {}
    for entry in entries:
        story = (entry["name"], *sorted(finding["id"] for finding in entry["findings"]))
        near = (each for each in groups.setdefault(story, []) if abs(_wait(each[0]) - _wait(entry)) < _SAME_WAIT)
        if (group := next(near, None)) is None:
            groups[story].append(group := [])
        group.append(entry)
    for group in (group for some in groups.values() for group in some):
        for entry in group:
            entry["alike_ranks"] = sorted(member["rank"] for member in group)


def _wait(entry: Json) -> float:
    idle = entry["device_wait_fraction"]
    return float((entry["wait_fraction"] or 0) if idle is None else idle)
