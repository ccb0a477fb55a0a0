"""Divides a sample's time among a pipeline's stages, for the report's table of them."""

from typing import TYPE_CHECKING

import polars as pl

from looptrace import words
from looptrace.libraries.tensorflow.model import stage_names
from looptrace.packages import short_place
from looptrace.profile.graph import Cut
from looptrace.profile.streams import StreamStage
from looptrace.reduce.sums import BLOCKED, seconds_in

if TYPE_CHECKING:
    from looptrace.libraries.tensorflow.reader import Reader

_OPEN_DATASETS = ("interleave", "flat_map")  # They take an element too seldom for readings to give a rate.
_CACHE = "Add .cache() after {stage}, if its results fit in memory. Nothing in its function is random."


def stage_shares(loader: "Reader") -> list[StreamStage]:
    """A stage that calls Python comes as two: its callbacks, and then TensorFlow's own part of it."""
    found: list[StreamStage] = []
    lasts: list[int] = []
    for number, stage in enumerate(loader.written):
        for feeder in stage.inputs:
            found[lasts[feeder]].feeds = len(found)
        found += _parts(loader, number, len(found))
        lasts.append(len(found) - 1)
    return found


def _parts(loader: "Reader", number: int, place: int) -> list[StreamStage]:
    stage, names, (python, native) = (
        loader.written[number],
        stage_names(number, loader.links[number]),
        loader.work_of(number),
    )
    out = _elements(loader, number)
    is_counted = stage.inputs and stage.name not in _OPEN_DATASETS
    taken = sum(_elements(loader, each) for each in stage.inputs) if is_counted else None

    def part(name: str, function: str | None, spans: pl.DataFrame, simulated_as: str | None) -> StreamStage:
        share, cpu, blocked = (
            seconds_in(spans, amount) / (seconds_in(loader.fetches, amount) or 1)
            for amount in (pl.col("end") - pl.col("start"), pl.col("cpu"), BLOCKED)
        )
        return StreamStage(
            name=name,
            function=function,
            place=stage.place,
            share=share,
            cpu_share=cpu,
            blocked_share=blocked,
            elements_in=taken,
            elements_out=out,
            cut=Cut(simulated_as) if simulated_as else None,
        )

    if stage.name == "from_generator":  # All that TensorFlow does there is to call it.
        return [part(stage.name, stage.callbacks[0][1], pl.concat([python, native]), names[0])]
    own = part(stage.name, _functions_in(loader, number), native, names[-1])
    if number == loader.native.lump:
        own.name, own.function, own.place = "TensorFlow's own work", None, None
    elif stage.name == "filter":
        own.role = "filter"
    elif stage.name == "map" and _could_be_cached(loader, number):
        own.role, own.advice = "map", _CACHE
    if not stage.callbacks:
        return [own]
    ways, functions = (", ".join(dict.fromkeys(column)) for column in zip(*stage.callbacks, strict=True))
    calling = part(ways, functions, python, names[0])
    calling.feeds, calling.elements_out = place + 1, taken or out
    return [calling, own]


def _elements(loader: "Reader", number: int) -> int:
    """How many a stage gave for the batches that the loop took."""
    if loader.rates.was_seen(number):
        each = float(loader.rates.elements(number).mean())
    else:
        each = loader.links[number].per_batch
    return round(each * int(loader.epochs["batches"].sum()) * loader.native.fullness)


def _functions_in(loader: "Reader", number: int) -> str | None:
    """With those of the stages of its kind that TensorFlow fused into it."""
    stages, owner = loader.written, loader.native.owner
    fused = [x for n, x in enumerate(stages) if x.name == stages[number].name and owner(n) == number]
    functions = (stage.function for stage in (fused if fused and loader.rates.has_times else [stages[number]]))
    return ", ".join(filter(None, functions)) or None


def _could_be_cached(loader: "Reader", number: int) -> bool:
    """A cache would also freeze a shuffle or a random map before it, and never fills after a repeat."""
    stages = loader.written
    is_read_again = loader.epochs.height > 1 or any(stage.name == "repeat" for stage in stages[number:])
    is_fixed = all(stage.is_fixed and stage.name not in ("shuffle", "repeat") for stage in stages[: number + 1])
    return is_read_again and is_fixed and stages[number].is_the_users and all(x.name != "cache" for x in stages)


def costliest_callback_line(loader: "Reader") -> str:
    """A sentence, for a job that was watched from outside. Empty if no callback was seen."""
    frames, stacks = loader.capture.frames, loader.run_stacks().filter("is_own", process=loader.main.id)
    calling = frames.filter(pl.col("file").str.ends_with("/ops/script_ops.py"), pl.col("depth") == 0)["stack"]
    lines = stacks.filter(pl.col("stack").is_in(calling.implode())).group_by("file", "line").agg(pl.sum("weight"))
    if lines.is_empty():
        return ""
    file, line, weight = lines.sort("weight", "line").row(-1)
    share = words.percent(weight / lines["weight"].sum())
    return f"Its Python callbacks spend {share} of their time at {short_place(file, line)}."
