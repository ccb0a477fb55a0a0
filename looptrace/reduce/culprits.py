"""The user's lines behind time that is not spent on ordinary samples: a one-off cost, or batches with no step."""

from collections import Counter

import polars as pl
from msgspec import structs

from looptrace.profile.evidence import FirstUse, Place, StreamEnd
from looptrace.read.intervals import Intervals
from looptrace.read.origins import from_the_loaders_call, with_packages
from looptrace.reduce.trace import LoaderTrace

_FEWEST_STACKS = 3
_RARE = 0.05  # of ordinary samples' time

Path = tuple[Place, ...]
"""The user's frames in a stack, outermost first."""


def first_use(loader: LoaderTrace) -> FirstUse | None:
    if (spans := loader.first_uses).is_empty():
        return None
    time, frames = Intervals.of(spans), from_the_loaders_call(loader.capture.frames)
    stacks = loader.run_stacks().filter(pl.col("span").is_in(spans["span"].implode()))
    path = _shared_by_most(_paths(frames, loader.capture.libraries, stacks))
    found = FirstUse(waited=(time & loader.waiting).seconds, window=time.extent, recurs=spans["epoch"].n_unique() > 1)
    if not path:
        return found
    ordinary = _paths(
        frames, loader.capture.libraries, loader.stacks.filter(pl.col("stage").is_in(["sample", "collate"]))
    )
    # The line to edit is where this path leaves the one that every sample takes.
    seen = {place: sum(weight for each, weight in ordinary.items() if place in each) for place in path}
    place = next((place for place in path if seen[place] <= _RARE * ordinary.total()), path[-1])
    caller = place if place != path[-1] else path[-2] if len(path) > 1 else None
    return structs.replace(found, line=path[-1], caller=caller, place=place)


def stream_end(loader: LoaderTrace) -> StreamEnd | None:
    if (spans := loader.stream_ends).is_empty():
        return None
    stacks = loader.run_stacks().filter(pl.col("span").is_in(spans["span"].implode()))
    path = _shared_by_most(_paths(from_the_loaders_call(loader.capture.frames), loader.capture.libraries, stacks))
    return StreamEnd(
        seconds=loader.whole_time(spans, is_weighted=False).mean,
        window=(spans["start"][0], spans["end"][0]),
        line=path[-1] if path else None,
    )


def line_that_asks(loader: LoaderTrace, during: Intervals, otherwise: Intervals) -> Place | None:
    """The line that takes batches `during` some time, past any wrapper that the loop also uses `otherwise`."""
    stacks, frames = loader.stacks.filter(process=loader.main.id), loader.capture.frames
    stacks = stacks.filter(pl.col("tid").is_in(loader.capture.lanes.filter(lane=loader.lane)["tid"].implode()))
    loading = stacks.filter(pl.col("stage").is_in(["sample", "collate", "sampler"]))["stack"].implode()
    beneath = from_the_loaders_call(frames.filter(pl.col("stack").is_in(loading)))
    frames = frames.join(beneath, on=["stack", "depth"], how="anti")
    own, others = (
        _paths(frames, loader.capture.libraries, stacks.filter(time.holds(stacks["time"])))
        for time in (during, otherwise)
    )
    if not own:
        return None
    path, shared = own.most_common(1)[0][0], {place for path in others for place in path}
    return next((place for place in reversed(path) if place not in shared), path[-1] if path else None)


def _paths(frames: pl.DataFrame, libraries: tuple[str, ...], stacks: pl.DataFrame) -> Counter[Path]:
    """The nanoseconds spent in each."""
    paths: Counter[Path] = Counter()
    if stacks.height < _FEWEST_STACKS:
        return paths
    frames = with_packages(frames.filter(pl.col("stack").is_in(stacks["stack"].implode())), libraries)
    own = frames.filter(pl.col("package").is_null()).sort("depth").select("stack", "file", "line")
    places = own.rows_by_key("stack")
    for stack, weight in stacks.group_by("stack", maintain_order=True).agg(pl.col("weight").sum()).iter_rows():
        paths[tuple(places.get(stack, ()))] += weight
    return paths


def _shared_by_most(paths: Counter[Path]) -> Path:
    """The longest beginning that has over half of the time."""
    beginnings: Counter[Path] = Counter()
    for path, weight in paths.items():
        beginnings.update({path[: length + 1]: weight for length in range(len(path))})
    return max((path for path, weight in beginnings.items() if weight > paths.total() / 2), key=len, default=())
