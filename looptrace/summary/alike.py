"""Ranks that behave alike are told as one."""

from looptrace.summary.schema import Json

_SAME_WAIT, _MAIN_LINE = 0.15, 0.5


def mark_alike_ranks(entries: list[Json]) -> None:
    """Gives each loader the `alike_ranks` that have its findings, its main line and about its wait."""
    groups: dict[tuple[str, ...], list[list[Json]]] = {}
    for entry in entries:
        lines = [
            each["place"] for each in entry["hotspots"] if each["stage"] == "sample" and each["share"] > _MAIN_LINE
        ]
        story = (entry["name"], *sorted(lines), *sorted(finding["id"] for finding in entry["findings"]))
        near = (each for each in groups.setdefault(story, []) if abs(_wait(each[0]) - _wait(entry)) < _SAME_WAIT)
        if (group := next(near, None)) is None:
            groups[story].append(group := [])
        group.append(entry)
    for group in (group for some in groups.values() for group in some):
        ranks = sorted(member["rank"] for member in group)
        for entry in group:
            entry["alike_ranks"] = ranks


def _wait(entry: Json) -> float:
    idle = entry["device_wait_fraction"]
    return float((entry["wait_fraction"] or 0) if idle is None else idle)
