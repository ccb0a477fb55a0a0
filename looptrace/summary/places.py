"""Gives each change the file and the line that a program needs, beside the short place that people read."""

from looptrace.findings.verdict import Verdict
from looptrace.packages import short_path
from looptrace.profile.loader import LoaderProfile
from looptrace.summary.schema import Json


def with_files(changes: list[Json], loader: LoaderProfile, verdict: Verdict) -> list[Json]:
    """Both are null where a change has no place, or where its file cannot be told from another of the same name."""
    places = [(line.file, line.line) for line in loader.lines.lines] + [(loader.file, loader.line or 0)]
    places += filter(None, (each.place for each in verdict.findings))
    places += filter(None, (each.place for each in loader.stream_stages))

    def located(change: Json) -> Json:
        name, _, line = (change["place"] or "").rpartition(":")
        named = [(file, at) for file, at in places if short_path(file) == name]
        files = {file for file, at in named if str(at) == line} or {file for file, _ in named}
        is_known = len(files) == 1 and line.isdecimal()
        return change | {"file": files.pop() if is_known else None, "line": int(line) if is_known else None}

    return list(map(located, changes))
