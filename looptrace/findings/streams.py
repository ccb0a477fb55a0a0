"""A stream's stages, each priced by a simulation with its own time gone, and what to do about the costly ones."""

from typing import Any

from looptrace import words
from looptrace.packages import short_place
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.streams import StreamStage
from looptrace.simulate.changes import Change
from looptrace.simulate.simulator import Simulator

_WORTH_PRICING, _COSTLY = 0.03, 0.15
_SELECTIVE = 0.3  # of its elements dropped
_FEWEST_FILTERED = 20


def stream_stages_of(loader: LoaderProfile, simulator: Simulator | None) -> list[dict[str, Any]]:
    def described(stage: StreamStage) -> dict[str, Any]:
        advice = _advice(loader, stage) if _takes(stage, _COSTLY) else None
        later = _cheap_selective_filter(loader.stream_stages, stage) if advice and not stage.advice else None
        gain, advice_gain = (
            _gain(loader, stage, part, simulator) if simulator and _takes(stage, _WORTH_PRICING) else None
            for part in (1.0, _dropped(later) if later else 1.0)
        )
        figures = {name: getattr(stage, name) for name in ("name", "function", "share", "elements_in", "elements_out")}
        return figures | {"place": _place(stage), "gain": gain, "advice": advice, "advice_gain": advice_gain}

    return list(map(described, loader.stream_stages))


def _takes(stage: StreamStage, share: float) -> bool:
    """A single long call, such as a lazy import, is no cost of the stage's work, unless its library knows why."""
    return stage.share >= share and (not stage.is_one_off or bool(stage.advice))


def _gain(loader: LoaderProfile, stage: StreamStage, part: float, simulator: Simulator) -> float:
    """With that part of the stage's time gone."""
    return max(1.0, simulator.gain(loader, {loader.name: Change(cuts=stage.removal(part))}))


def _place(stage: StreamStage) -> str | None:
    return stage.place and short_place(*stage.place)


def called(stage: StreamStage) -> str:
    """As in "the filter not_repetitive". A lambda has only its place to be known by."""
    if stage.function in (None, "<lambda>"):
        return f"the {stage.name}" + words.when(stage.place, f" at {_place(stage)}")
    return f"the {stage.name} {stage.function}"


def advice_of_its_library(stage: StreamStage) -> str | None:
    return stage.advice and stage.advice.replace("{stage}", called(stage))


def _advice(loader: LoaderProfile, stage: StreamStage) -> str | None:
    it = called(stage)
    if own := advice_of_its_library(stage):
        return own
    if later := _cheap_selective_filter(loader.stream_stages, stage):
        return (
            f"Move {called(later)} before {it}, if it can decide without that stage's result: "
            f"it drops {words.percent(_dropped(later))} of what reaches it."
        )
    if stage.role == "filter":
        return f"Run {it} once, ahead of training, and store only what it keeps, if its answers never change."
    if stage.role == "map":
        return f"Run {it} once, ahead of training, and store its results, if they are the same in every epoch."
    if stage.role == "decode":
        return "Store the data in a form that is quicker to decode, such as images at the size that training uses."
    is_blocked = stage.blocked_share * loader.loading.blocked_share > stage.share / 2
    if stage.role == "read" and stage.function:
        return f"Run {stage.function} once, ahead of training, and store what it yields, if that never changes."
    if stage.role == "read" and is_blocked:
        return "Copy the data to a fast local disk, if it is not on one: reading it is mostly waiting."
    return None


def _dropped(stage: StreamStage) -> float:
    return 1 - stage.elements_out / stage.elements_in if stage.elements_in else 0.0


def _cheap_selective_filter(stages: list[StreamStage], costly: StreamStage) -> StreamStage | None:
    """One that comes after a costly decode or map, and throws away much of its work."""
    later = costly
    while later.feeds is not None and costly.role in ("decode", "map"):
        later = stages[later.feeds]
        is_selective = (later.elements_in or 0) >= _FEWEST_FILTERED and _dropped(later) >= _SELECTIVE
        if later.role == "filter" and is_selective and later.share < costly.share:
            return later
    return None
