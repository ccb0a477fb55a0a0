"""One breakdown of the time that holds a loader's loop up, in parts that add up to all of it."""

from looptrace import words
from looptrace.findings.finding import Finding
from looptrace.findings.hotspots import stands_out
from looptrace.profile.loader import LoaderProfile
from looptrace.summary.schema import Json

_MOST_PARTS, _LEAST_SHARE = 4, 0.05
_OUTSIDE_SAMPLES = {
    "sampler": ("sampler", "The sampler's time goes to"),
    "startup": ("startup", "A worker's start goes to"),
    "setup": ("startup", "The start of an epoch goes to"),
}


def breakdown_of(loader: LoaderProfile, cause: Finding, entry: Json) -> Json | None:
    """None if loading costs nothing, or if nothing is known of where its time goes."""
    if cause.is_fatal or cause.advice_is == "no change" or loader.gap or loader.fault:
        return None
    role = cause.role
    if role == "operators" and loader.operator_shares:
        return _of(
            "The operators' time goes to", [_part(share, name) for name, share in loader.operator_shares.items()]
        )
    if role in _OUTSIDE_SAMPLES:
        stage, title = _OUTSIDE_SAMPLES[role]
        return _of(title, _lines(loader, entry, stage))
    if not loader.seconds_per_sample or role == "transfer":
        return None
    parts = _stream_stages(entry) or _lines(loader, entry, "sample", "collate") or _transforms(loader)
    return _of(f"A sample takes {words.duration(loader.seconds_per_sample)}", parts)


def _part(share: float, what: str, place: str | None = None, detail: str | None = None) -> Json:
    return {"share": share, "place": place, "what": what, "detail": detail}


def _of(title: str, parts: list[Json]) -> Json | None:
    largest = sorted((part for part in parts if part["share"] >= _LEAST_SHARE), key=lambda part: -part["share"])
    if not (shown := largest[:_MOST_PARTS]):
        return None
    total = max(1.0, sum(part["share"] for part in shown))
    shown = [{**part, "share": part["share"] / total} for part in shown]
    rest = 1 - sum(part["share"] for part in shown)
    return {"title": title, "parts": [*shown, *([_part(rest, "everything else")] if rest >= 0.005 else [])]}


def _lines(loader: LoaderProfile, entry: Json, *stages: str) -> list[Json]:
    seconds = sum(time.seconds for stage, time in loader.lines.by_stage.items() if stage in stages)
    parts: dict[str, Json] = {}
    for line in (x for x in entry["hotspots"] if x["stage"] in stages and stands_out(x) and seconds):
        what = line["source"] or f"in {line['function']}"
        parts.setdefault(line["place"], _part(0.0, what, line["place"], line["detail"]))["share"] += (
            line["seconds"] / seconds
        )
    return list(parts.values())


def is_in_stage(hotspot: Json, stage: Json) -> bool:
    """Whether the line is in the function that the user gave to a stream's stage, or in a function inside that one."""
    return bool(stage["function"]) and stage["function"].rpartition(".")[2] in hotspot["function"].split(".")


def _stream_stages(entry: Json) -> list[Json]:
    def detail(stage: Json) -> str | None:
        """The costliest line inside the user's function, and what the stage does to the number of elements."""
        lines = (x for x in entry["hotspots"] if is_in_stage(x, stage) and stands_out(x))
        parts = [f"its costliest line is {line['place']}" for line in lines][:1]
        if stage["elements_in"] and stage["elements_in"] != stage["elements_out"]:
            parts.append(f"{stage['elements_in']:,} elements in, {stage['elements_out']:,} out")
        return "; ".join(parts) or None

    return [
        _part(x["share"], f"{x['name']}({x['function']})" if x["function"] else x["name"], x["place"], detail(x))
        for x in entry["stream_stages"]
    ]


def _transforms(loader: LoaderProfile) -> list[Json]:
    """Where no stacks could be read."""
    shares = {name: share * (1 - loader.collate_share) for name, share in loader.transform_shares.items()}
    shares[loader.phrases["collate"]] = loader.collate_share
    return [_part(share, name) for name, share in shares.items() if name != "loading"]
