"""The lines that cost a loader its time, each priced by a simulation with its cost gone."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from looptrace import words
from looptrace.packages import short_place
from looptrace.profile.graph import LOADING
from looptrace.profile.lines import Line, Lines, StackTime, pooled
from looptrace.profile.loader import LoaderProfile, once_per_loader
from looptrace.simulate.changes import Change
from looptrace.simulate.simulator import Simulator

Json = dict[str, Any]

_FEWEST_STACKS, _LEAST_SHARE = 4, 0.03
_MOST_A_STAGE, _MOST = 4, 10
_MOST_POOLS = 16
_ALIKE_COST = 1.5
_CLEARLY = 1.5  # times its sampling error
_AS_THEY_ARE = ("stage", "file", "line", "function", "state", "inside", "blocked_on", "source")
_IN_WORDS = ("detail", "advice", "edit_at")
_STAGES = {
    "sample": "a sample's time",
    "collate": "the time to put a batch together",
    "sampler": "the sampler's time",
    "startup": "start-up",
    "step": "the training step",
    "setup": "the time outside epochs",
}
_STATES = {
    "running": "on the CPU",
    "blocked": "waiting",
    "gc": "collecting garbage",
    "waiting-for-gil": "waiting for the GIL",
    "waiting-for-core": "waiting for a core",
}


class _Costly(NamedTuple):
    line: Line
    hotspot: Json
    removal: Change
    remedy: Change
    """What following its advice would remove."""


def hotspots_of(loader: LoaderProfile, simulator: Simulator | None) -> list[Json]:
    """The one whose removal gains most comes first. Ranks that spend their time alike have their stacks pooled."""
    pools, own, found = _pools(loader.ranks[0]), _shares(loader), []
    simulator = simulator if loader in pools else None
    for line, hotspot, *changes in pools[loader] if loader in pools else _costliest(loader.lines, _MOST_A_STAGE):
        if line.place in own:
            if line.is_state_spared_by_advice:
                changes[-1] |= Change(cuts=loader.model.sending_state)
            gains = (
                max(1.0, simulator.gain(loader, {loader.name: change}, line.stage == "step")) if simulator else None
                for change in changes
            )
            seconds = hotspot["share"] * loader.lines.by_stage[line.stage].seconds
            filling = _seconds_to_fill(loader, changes[-1]) if line.is_cached_by_advice else None
            found.append(_priced({**hotspot, "seconds": seconds, "cache_fill_seconds": filling}, *gains))
    return sorted(found, key=lambda hotspot: (-round(hotspot["gain"] or 0, 2), -hotspot["seconds"]))[:_MOST]


def unpriced_hotspots(tables: list[Lines]) -> list[Json]:
    return [_priced(each.hotspot, None, None) for each in _costliest(pooled(tables), _MOST)]


def stands_out(hotspot: Json) -> bool:
    return bool(hotspot["share"] > _CLEARLY * hotspot["error"])


@once_per_loader
def _pools(first: LoaderProfile) -> dict[LoaderProfile, list[_Costly]]:
    """Each pool costs simulations, so of many unlike ranks those that wait least are left out."""
    pools: list[list[LoaderProfile]] = []
    for loader in first.ranks:
        if pool := next((pool for pool in pools if _spend_time_alike(pool[0], loader)), None):
            pool.append(loader)
        elif len(pools) < _MOST_POOLS:
            pools.append([loader])
    costliest = (list(_costliest(pooled([loader.lines for loader in pool]), _MOST_A_STAGE)) for pool in pools)
    return {loader: lines for pool, lines in zip(pools, costliest, strict=True) for loader in pool}


@once_per_loader
def _shares(loader: LoaderProfile) -> dict[tuple[str, str, int], float]:
    return {x.place: x.time.seconds / (loader.lines.by_stage[x.stage].seconds or 1) for x in loader.lines.lines}


def _spend_time_alike(first: LoaderProfile, second: LoaderProfile) -> bool:
    """A sample takes about as long in both, and no line's share differs by more than sampling explains."""
    cheaper, dearer = sorted(each.seconds_per_sample or 0 for each in (first, second))
    if dearer > _ALIKE_COST * cheaper:
        return False
    stages = first.lines.by_stage.keys() & second.lines.by_stage.keys()
    for place in (place for place in _shares(first).keys() | _shares(second).keys() if place[0] in stages):
        counts = [each.lines.by_stage[place[0]].stacks for each in (first, second)]
        shares = [_shares(each).get(place, 0) for each in (first, second)]
        mean = (shares[0] * counts[0] + shares[1] * counts[1]) / sum(counts)
        error = math.sqrt(max(0, mean * (1 - mean)) * (1 / counts[0] + 1 / counts[1]))
        if abs(shares[0] - shares[1]) > max(_LEAST_SHARE, 3 * error):
            return False
    return True


def _costliest(table: Lines, most_a_stage: int) -> Iterator[_Costly]:
    for stage, whole in table.by_stage.items():
        count = max(1.0, whole.seconds**2 / max(1e-18, whole.squares))  # of equal stacks that would tell as much
        lines = sorted((line for line in table.lines if line.stage == stage), key=lambda line: -line.time.seconds)
        for line, time in ((line, line.time) for line in lines[:most_a_stage]):
            share = min(1.0, time.seconds / (whole.seconds or 1))
            if time.stacks >= _FEWEST_STACKS and share >= _LEAST_SHARE:
                hotspot = {name: getattr(line, name) for name in _AS_THEY_ARE + _IN_WORDS} | {
                    "place": line.short_place or short_place(line.file, line.line),
                    "share": share,
                    "error": 2 * math.sqrt((share * (1 - share) + 1 / count) / count),
                    "seconds": time.seconds,
                    "cache_fill_seconds": None,
                    "in_slow_samples": time.slow_seconds / (time.seconds or 1),
                }
                removal, remedy = (_without(part, table) for part in (line.by_role, line.remedied or line.by_role))
                yield _Costly(line, hotspot, removal, remedy)


def _seconds_to_fill(loader: LoaderProfile, remedy: Change) -> float:
    """One thread does what a cache removes, once for each sample up to the largest index that the run saw."""
    cuts = (cut for cut in remedy.cuts if cut.role in LOADING)
    removed = sum(cut.cpu * loader.loading.cpu + cut.blocked * loader.loading.blocked for cut in cuts)
    in_an_epoch = max((epoch.samples for epoch in loader.epochs), default=loader.samples)
    return removed * (loader.largest_index + 1 if loader.largest_index else in_an_epoch) / max(1, loader.samples)


def _without(by_role: dict[str, StackTime], table: Lines) -> Change:
    return Change(cuts=tuple(own.cut_from(table.by_role[role], role) for role, own in by_role.items()))


def _priced(hotspot: Json, gain: float | None, advice_gain: float | None) -> Json:
    """With a `summary` of it all in words."""
    state = f"waiting for {hotspot['blocked_on']}" if hotspot["blocked_on"] else _STATES[hotspot["state"]]
    share = f"{'About' if stands_out(hotspot) else 'Roughly'} {words.percent(hotspot['share'])}"
    sentence = f"{share} of {_STAGES[hotspot['stage']]}, {state}" + words.when(
        hotspot["inside"], f", in {hotspot['inside']}"
    )
    sentence += words.when(hotspot["in_slow_samples"] > 0.5, ", mostly in unusually slow samples") + "."
    if gain:
        sentence += f" Without it, the loop would run {words.times(gain) if gain >= 1.01 else 'no faster'}."
    return {**hotspot, "gain": gain, "advice_gain": advice_gain, "summary": sentence}
