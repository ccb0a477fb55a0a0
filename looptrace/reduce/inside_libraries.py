"""Goes down through a library's frames to where the time divides or is spent, and puts that place into words."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from looptrace.format.kernel import SLEEP
from looptrace.read.origins import Frame
from looptrace.reduce.calls import Call, commonest, grouped, seconds

# A call beneath a line is worth going into if it holds this much of the stage, or this much of the line.
_MUCH_OF_THE_STAGE, _NEARLY_ALL = 0.1, 0.8
_MOST = 0.5

# People know these by the function that they call, and their insides say nothing more.
_TOOLS = sys.stdlib_module_names | {"PIL", "h5py", "numpy", "pandas", "polars", "pyarrow", "scipy", "xarray", "zarr"}
_PASSES_ON = re.compile(r"__(getitems?|iter|next|call)__|forward|_(wrapped_)?call_impl")
_TRANSFORM_FILES = re.compile(r"/(transforms|augmentations?)(/|\.py$)|/(auto_)?augment\.py$")
_NO_TRANSFORM = re.compile(
    r"^_|Base|Compose|Sequential|Container|^(Map|Lazy|Invertible|Traceable)?Transform$|^(One|Some)Of$"
    r"|^Random(Apply|Choice|Order)|^Randomizable"
)
_PANDAS_INDEXERS = {"_iLocIndexer": "iloc", "_LocIndexer": "loc"}
_ONE_CALL = re.compile(r"(?:return |[\w., ]+ = )?(?!self\.)([\w.]+)\([^()]*\)?")

Source = Callable[[Frame], str | None]


class _Callee(NamedTuple):
    name: str
    with_package: str


def descended(calls: list[Call], whole: float) -> Iterator[Call]:
    """Each call is led by a library's frame. It comes back led by the one that should be named."""
    pending: list[list[Call]] = [[]]
    for call in calls:
        if (depth := transform_depth(call)) is not None:
            yield call._replace(lead=depth)
        else:
            pending[0].append(call)
    while pending:
        for here in grouped(pending.pop(), lambda call: call.frame).values():
            deeper = [call._replace(lead=depth) for call in here if (depth := _next_depth(call))]
            least = min(_MUCH_OF_THE_STAGE * whole, _NEARLY_ALL * seconds(here))
            parts = map(seconds, grouped(deeper, lambda call: call.frame).values())
            if sum(part for part in parts if part >= least) > _MOST * seconds(here):
                pending.append(deeper)
                yield from (call for call in here if not _next_depth(call))
            else:
                yield from here


def transform_depth(call: Call) -> int | None:
    """Where a library's transform begins, such as `Spacingd`. It is one thing to its user, however its time divides."""
    found = None
    for depth, frame in list(enumerate(call.frames))[call.lead or 0 :]:
        if frame.owner.endswith("Dataset"):  # A transform that mixes samples calls the dataset again.
            found = None
        elif found is None and is_a_transform(frame):
            found = depth
    return found


def is_a_transform(frame: Frame) -> bool:
    is_named = frame.package and frame.owner and not _NO_TRANSFORM.search(frame.owner)
    return bool(is_named and _TRANSFORM_FILES.search(frame.file))


def _next_depth(call: Call) -> int | None:
    """A library is left only for another's dataset. Any other call out of it is where its time is spent."""
    if not call.beneath or (callee := call.beneath[0]).package in _TOOLS:
        return None
    is_entered = callee.package == call.frame.package or _PASSES_ON.fullmatch(callee.name)
    return len(call.frames) - len(call.beneath) if is_entered else None


def described(calls: list[Call], source: Source, place: Callable[[Frame], str]) -> tuple[str | None, str | None]:
    """`inside` and `detail`, for calls that are all led by one line."""
    frame = calls[0].frame
    inside, detail = _in_a_library(calls, source, place) if frame.package else _beneath_a_line(calls, source)
    state = commonest(calls, lambda call: "running" if call.is_ready and call.state != "gc" else call.state)
    doing = {"gc": "collecting garbage", "blocked": _waiting_for(calls)}.get(state)
    if doing:
        detail = f"{doing} in {frame.function}" if frame.package else doing
    return inside, ", ".join(filter(None, (detail, commonest(calls, lambda call: call.runs_on)))) or None


def _in_a_library(calls: list[Call], source: Source, place: Callable[[Frame], str]) -> tuple[str | None, str]:
    frame = calls[0].frame
    if is_a_transform(frame):
        return f"{frame.package}: {frame.owner}", f"in {frame.package}: {frame.owner}"
    caller = commonest(calls, _caller)
    by = caller.function + (f" ({place(caller)})" if caller != frame else "")
    if callee := _callee(calls, source):
        return callee.with_package, f"{callee.name}, called by {by}"
    return None, f"in {frame.function}" + (f", called by {by}" if caller != frame else "")


def _beneath_a_line(calls: list[Call], source: Source) -> tuple[str | None, str | None]:
    """A call such as `self.transform(x)` or `super().__getitem__(i)` is known only by what it leads to."""
    whole, passed_on = seconds(calls), []
    for call in (call for call in calls if call.beneath and call.beneath[0].package not in _TOOLS):
        if _PASSES_ON.fullmatch(call.beneath[0].name):
            passed_on.append(call._replace(lead=len(call.frames) - len(call.beneath)))
    if seconds(passed_on) <= _MOST * whole:
        inside = commonest(calls, lambda call: _pandas_indexer(call) or call.inside)
        return inside, inside and "in " + re.sub(r"\b(_\w+|\w+Mixin)\.__getitem__$", "indexing", inside)
    parts = grouped(descended(passed_on, whole), lambda call: call.frame._replace(line=0))
    frame, costliest = next(iter(parts.items()))
    inside = f"{frame.package}: {frame.owner if is_a_transform(frame) else frame.function}"
    if seconds(costliest) <= _MOST * whole:
        names = list(dict.fromkeys(each.owner for each in parts if is_a_transform(each)))
        if is_a_transform(frame) and len(names) > 1:
            return inside, f"in {frame.package}: {names[0]}, {names[1]} and others"
        inside = commonest(calls, lambda call: call.inside) or inside
    elif not is_a_transform(frame):
        costliest = next(iter(grouped(costliest, lambda call: call.frame).values()))
        if callee := _callee(costliest, source):
            caller = commonest(costliest, _caller)
            return callee.with_package, f"in {frame.package}: {callee.name}, called by {caller.function}"
    return inside, f"in {inside}"


def _caller(call: Call) -> Frame:
    """The nearest method that the library's user might know, since helpers have names like `_decode` and `imread`."""
    above = reversed(call.frames[call.floor : (call.lead or 0) + 1])
    methods = (frame for frame in above if frame.is_a_librarys_work and frame.owner and not frame.name.startswith("_"))
    return next(methods, call.frame)


def _callee(calls: list[Call], source: Source) -> _Callee | None:
    """What a library's line spends most of its time in."""

    def first_known(call: Call) -> _Callee | None:
        if call.beneath[0].package == "importlib":
            return _Callee("an import", "importlib: import")
        known = (frame for frame in call.beneath if "<" not in frame.function and not re.match("_[^_]", frame.name))
        return next((_Callee(frame.function, f"{frame.package}: {frame.function}") for frame in known), None)

    with_frames = [call for call in calls if call.beneath]
    if seconds(with_frames) > _MOST * seconds(calls):
        return commonest(with_frames, first_known)
    # A function written in C has no frame, so it is known only if its line does nothing else.
    called = _ONE_CALL.fullmatch(source(calls[0].frame) or "")
    return _Callee(called[1], called[1]) if called else None


def _pandas_indexer(call: Call) -> str | None:
    indexer = next((_PANDAS_INDEXERS[frame.owner] for frame in call.beneath if frame.owner in _PANDAS_INDEXERS), None)
    if not indexer or call.beneath[0].owner != "_LocationIndexer":
        return None
    return f"pandas: {'DataFrame.' * any(frame.owner == 'DataFrame' for frame in call.beneath)}{indexer}"


def _waiting_for(calls: list[Call]) -> str | None:
    """Each sample may have a file of its own, so files are named by the folder that holds them."""
    named = [call for call in calls if call.blocked_on]
    files = [call for call in named if (call.blocked_on or "").startswith("/")]
    if seconds(files) > _MOST * seconds(named):
        paths = [name or "" for name in grouped(files, lambda call: call.blocked_on)]
        common = os.path.commonpath(paths)
        return f"waiting for {common if common != '/' else os.path.dirname(paths[0])}"
    blocker = commonest(named, lambda call: call.blocked_on) if named else None
    return "sleeping" if blocker == SLEEP else blocker and f"waiting for {blocker}"
