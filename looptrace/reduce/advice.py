"""Finds a costly line's remedy, the time that it would remove, and the user's own line at which to apply it."""

import functools
import itertools
import re
from typing import Any

import polars as pl

from looptrace.profile.lines import Line
from looptrace.read.origins import Frame
from looptrace.reduce.calls import NOT_READY, Call, grouped, seconds, time_by
from looptrace.reduce.edit_places import where_the_dataset_is_built
from looptrace.reduce.remedies import REPEATED, Remedy, remedy_for
from looptrace.reduce.source_lines import source_line
from looptrace.reduce.trace import LoaderTrace

_VOTERS = 15
_MOST_TRANSFORMS = 200
# As MONAI decides where its cache ends: at a random transform, or at a plain function, which might be one.
_MAY_BE_RANDOM = re.compile(r"^(Rand|OneOf|SomeOf|[^A-Z])")


class Advisor:
    """`calls` are all of the loader's."""

    def __init__(self, loader: LoaderTrace, calls: list[Call]) -> None:
        self._loader, self._calls = loader, calls

    def on(self, line: Line, calls: list[Call]) -> dict[str, Any]:
        """The fields to set in a line, given its own calls."""
        remedy = self._remedy(line, calls)
        datasets = (each for each in calls[0].frames[calls[0].floor :] if each.is_a_librarys_work or not each.package)
        is_an_argument = remedy and remedy.is_an_argument and next(datasets, calls[0].frame).package
        is_elsewhere = line.stage in ("sample", "collate") and (is_an_argument or not line.edit_at)
        fields: dict[str, Any] = {"edit_at": self._dataset_place} if is_elsewhere else {}
        if remedy and remedy.removes:
            pattern = re.compile(remedy.removes, re.MULTILINE)
            among = [call for call in self._calls if call.stage == line.stage] if remedy.spans_lines else calls
            removed = (call for call in among if pattern.search("\n".join(self._facts(call))))
            fields["remedied"] = time_by(removed, lambda call: call.role)
        return fields | {"advice": remedy and remedy.advice}

    def _remedy(self, line: Line, calls: list[Call]) -> Remedy | None:
        """A line's stacks differ, so some that are spread evenly over its time each have a vote."""
        source = source_line(self._loader.capture, line.file, line.line)
        alike = [call for call in calls if call.is_ready == (line.state not in NOT_READY)]
        step, passed, votes = seconds(alike) / _VOTERS or 1, 0.0, list[Remedy | None]()
        for same in grouped(alike, lambda call: call.frames).values():
            passed += seconds(same)
            if (count := round(passed / step) - len(votes)) > 0:
                votes += [remedy_for(line.stage, line.state, source, self._facts(same[0]), line.blocked_on)] * count
        return max(votes, key=votes.count, default=None)

    def _facts(self, call: Call) -> list[str]:
        def named(label: str, frames: tuple[Frame, ...]) -> list[str]:
            return [f"{label}: {frame.file} {frame.function}" for frame in frames]

        above = call.frames[call.floor : len(call.frames) - len(call.beneath)]
        is_repeated = any(frame.owner in self._before_any_randomness for frame in call.frames)
        return [*named("under", above), *named("in", call.beneath), *[REPEATED] * is_repeated]

    @functools.cached_property
    def _dataset_place(self) -> str | None:
        return where_the_dataset_is_built(self._loader)

    @functools.cached_property
    def _before_any_randomness(self) -> set[str]:
        """The transforms that give the same result for a sample in every epoch, from their order in one sample."""
        spans = self._loader.capture.spans.filter(pl.col("kind") == "transform", pl.col("loader") == self._loader.id)
        if spans.is_empty():
            return set()
        first, *names = spans.filter(pl.col("lane") == spans["lane"][0])["name"].head(_MOST_TRANSFORMS)
        names = [first, *itertools.takewhile(lambda name: name != first, names)]
        steady = list(itertools.takewhile(lambda name: name and not _MAY_BE_RANDOM.match(name), names))
        return set(steady) - set(names[len(steady) :]) - {"Compose"}
