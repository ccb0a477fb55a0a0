"""What a change would give the whole job, in figures and in words that say what each figure rests on."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from looptrace import words
from looptrace.plugins import Settings
from looptrace.profile.loader import LoaderProfile
from looptrace.summary.schema import Json

WORTH_LISTING = 1.05


@dataclass(frozen=True)
class Advice:
    text: str
    place: str | None = None
    kind: Literal["setting", "code", "option"] = "code"
    _: KW_ONLY
    confidence: Literal["sure", "likely", "guess"] = "likely"
    """It removes work that is thrown away; it is a setting or a known remedy; or it only names what to speed up."""
    gain: float | None = None
    """Of the loader's own rate."""
    is_upper_bound: bool = False
    """The gain is an estimate for the cost gone altogether, which the change may not achieve."""
    is_lower_bound: bool = False
    filling: float | None = None
    """For a cache: the seconds that each run of the job spends on filling it, which `gain` leaves out."""
    once: float | None = None
    """For a cost that is paid once: its seconds, in place of a gain."""
    condition: str | None = None
    """What the gain rests on, as the end of a sentence about it."""
    note: str | None = None
    settings: Settings = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    saves_only_memory: bool = False


def change_json(loader: LoaderProfile, advice: Advice, loop_seconds: float) -> Json:
    """`loop_seconds` are the job's, from its first batch to its last."""
    saved = advice.once or (advice.gain and max(0.0, loader.seconds * (1 - 1 / advice.gain)))
    saved = 0 if advice.saves_only_memory else saved
    is_inside_the_loop = not advice.once or advice.once <= loader.waited
    whole = max(loop_seconds, loader.seconds) + (0 if is_inside_the_loop else advice.once or 0)

    def gain_from(seconds: float) -> float:
        return whole / max(whole - seconds, 1e-3 * whole)

    once_filled = None
    if saved and advice.filling:
        once_filled, saved = gain_from(saved), saved - advice.filling
    gain, is_unseen = None if saved is None else gain_from(saved), bool(loader.unseen_device) and not advice.once
    speed = _on_an_unseen_device(advice, loader.unseen_device) if is_unseen else _speed(advice, gain, once_filled)
    return {
        "text": advice.text,
        "place": advice.place,
        "loader": loader.name,
        "rank": loader.rank,
        "kind": advice.kind,
        "confidence": advice.confidence,
        "settings": advice.settings,
        "gain": None if is_unseen else gain,
        "gain_once_filled": None if is_unseen else once_filled,
        "loading_gain": advice.gain,
        "is_upper_bound": advice.is_upper_bound and gain is not None,
        "saved_seconds": None if is_unseen and saved else saved,
        "outcome": "; ".join(filter(None, [speed, advice.note])),
        "caveats": advice.caveats,
    }


def _on_an_unseen_device(advice: Advice, device: str | None) -> str:
    is_worth_it = advice.gain and advice.gain >= WORTH_LISTING
    return words.when(is_worth_it, f"loading up to {words.times(advice.gain or 1)}, if {device} can keep up")


def _speed(advice: Advice, gain: float | None, once_filled: float | None) -> str:
    """A price that rests on sampled stacks or on a condition is an estimate and no bound, so it says "about"."""
    if advice.once:
        return f"saves up to {words.duration(advice.once)}, once"
    if not gain or (stated := once_filled or gain) < 1.01:
        return ""
    speed = "at least " if advice.is_lower_bound else words.when(advice.kind != "setting", "about ")
    speed += words.times(stated)
    if advice.gain and advice.gain > 1.15 * stated:  # The job has other loaders, or other work between its epochs.
        speed += f" over the job, and {words.times(advice.gain)} for this loader,"
    if once_filled and advice.filling:
        speed += f" once the cache is filled, which takes roughly {words.duration(advice.filling)} in each run"
        if gain < WORTH_LISTING:
            return f"{speed}; this run was too short to repay that"
        return speed + words.when(gain < 0.9 * once_filled, f"; with that, this run would be {words.times(gain)}")
    return f"{speed} {advice.condition}" if advice.condition else speed.removesuffix(",")
