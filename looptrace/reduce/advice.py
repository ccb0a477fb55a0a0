"""Finds a costly line's remedy, the time that it would remove, and the user's own line at which to apply it."""

import functools
import itertools
import re

import polars as pl
from msgspec import structs

from looptrace.profile.lines import Line, StackTime
from looptrace.read.origins import Frame
from looptrace.reduce.calls import NOT_READY, Call, grouped, seconds, time_by
from looptrace.reduce.disk import bytes_read_a_sample, bytes_returned_a_sample
from looptrace.reduce.edit_places import where_the_dataset_is_built, where_the_loader_is_built
from looptrace.reduce.remedies import KEEPS_LITTLE, REPEATED, Remedy, remedy_for
from looptrace.reduce.source_lines import source_line
from looptrace.reduce.trace import LoaderTrace

_VOTERS = 15
_MOST_TRANSFORMS = 200
_TIMES_WHAT_IT_KEEPS = 10
_LITTLE_BYTES = 100_000  # A sample that returns less is taken to return this, so that small files never count.
# As MONAI decides where its cache ends: at a random transform, or at a plain function, which might be one.
_MAY_BE_RANDOM = re.compile(r"^(Rand|OneOf|SomeOf|[^A-Z])")


class Advisor:
    """`calls` are all of the loader's."""

    def __init__(self, loader: LoaderTrace, calls: list[Call]) -> None:
        self._loader, self._calls = loader, calls

    def advised(self, lines: list[tuple[Line, list[Call]]]) -> list[Line]:
        """Each line comes with its own calls. A remedy that suits several lines is priced for all of them together."""
        remedies = [self._remedy(line, calls) for line, calls in lines]
        removed = {
            remedy: self._removed_by(remedy, [x for x, its in zip(lines, remedies, strict=True) if its == remedy])
            for remedy in filter(None, remedies)
        }
        return [
            structs.replace(
                line,
                edit_at=self._edit_place(line, calls[0], remedy),
                advice=remedy and remedy.advice,
                remedied=removed[remedy] if remedy else {},
                is_cached_by_advice=bool(remedy and remedy.is_a_cache),
                is_state_spared_by_advice=bool(remedy and remedy.spares_the_state),
            )
            for (line, calls), remedy in zip(lines, remedies, strict=True)
        ]

    def _edit_place(self, line: Line, call: Call, remedy: Remedy | None) -> str | None:
        if remedy and remedy.is_the_loaders:
            return where_the_loader_is_built(self._loader)
        datasets = (each for each in call.frames[call.floor :] if each.is_a_librarys_work or not each.package)
        is_an_argument = remedy and remedy.is_an_argument and next(datasets, call.frame).package
        is_elsewhere = line.stage in ("sample", "collate") and (is_an_argument or not line.edit_at)
        return self._dataset_place if is_elsewhere else line.edit_at

    def _removed_by(self, remedy: Remedy, lines: list[tuple[Line, list[Call]]]) -> dict[str, StackTime]:
        stages, calls = {line.stage for line, _ in lines}, [call for _, own in lines for call in own]
        if remedy.spans_lines:
            calls = [call for call in self._calls if call.stage in stages]
        if remedy.removes:
            pattern = re.compile(remedy.removes, re.MULTILINE)
            calls = [call for call in calls if pattern.search("\n".join(self._facts(call)))]
        return time_by(calls, lambda call: call.role)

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
        signs = [REPEATED] * is_repeated + [KEEPS_LITTLE] * self._keeps_little
        return [*named("under", above), *named("in", call.beneath), *signs]

    @functools.cached_property
    def _keeps_little(self) -> bool:
        """A stream is left out, since it may read much only to filter it, and cannot seek."""
        if self._loader.facts.get("stream") or not (kept := bytes_returned_a_sample(self._loader)):
            return False
        return bytes_read_a_sample(self._loader) >= _TIMES_WHAT_IT_KEEPS * max(kept, _LITTLE_BYTES)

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
