"""The user's lines that cost the time, from sampled stacks, each priced by a replay with its cost gone."""

import math
from typing import Any

import polars as pl

from looptrace import words
from looptrace.analysis.changes import Change, Cut
from looptrace.analysis.simulate import Replay
from looptrace.analysis.source_lines import quotable_line, source_line
from looptrace.model import Capture
from looptrace.model.libraries.remedies import remedy_for
from looptrace.model.stacks import staged
from looptrace.model.trace import LoaderTrace, memoised, seconds_in
from looptrace.packages import short_path

Json = dict[str, Any]

_LINE = ("file", "line")
_FEWEST_STACKS, _LEAST_SHARE = 4, 0.03
_MOST_A_STAGE, _MOST = 4, 10
_ALIKE_COST = 1.5
_CLEARLY = 1.5  # times its sampling error
_STAGES = {
    "sample": "samples' time",
    "collate": "collation",
    "sampler": "the sampler's time",
    "startup": "start-up",
    "step": "the step",
    "setup": "that time",
}
_STATES = {
    "gc": "collecting garbage",
    "waiting-for-gil": "waiting for the GIL",
    "waiting-for-core": "waiting for a core",
}
_IS_READY = ~pl.col("state").is_in(["blocked", "waiting-for-gil"])
_MAY_HAVE_HELPERS = _IS_READY | (pl.col("blocked_on") == "a lock")  # it works beside its pool, or waits for it


def hotspots_of(loader: LoaderTrace, replay: Replay | None) -> list[Json]:
    """The one whose removal gains most first. Ranks that spend their time alike have their stacks pooled."""
    ranks, found = _pool_of(loader), []
    own_lines, own_seconds = _seconds_by_line(loader), _seconds_by_stage(loader)
    for pooled, change in _pooled(ranks[0]):
        if (pooled["stage"], pooled["file"], pooled["line"]) not in own_lines:
            continue
        hotspot = {**pooled, "seconds": pooled["share"] * own_seconds[pooled["stage"]]}
        steady = hotspot["stage"] == "step"
        gain = max(1.0, replay.gain(loader, {loader.name: change}, steady)) if replay else None
        found.append(_priced(hotspot, gain))
    return sorted(found, key=lambda hotspot: (-round(hotspot["gain"] or 0, 2), -hotspot["seconds"]))[:_MOST]


def _pool_of(loader: LoaderTrace) -> list[LoaderTrace]:
    return next(pool for pool in _pools(min((loader, *loader.peers), key=lambda each: each.id)) if loader in pool)


@memoised
def _pools(first: LoaderTrace) -> list[list[LoaderTrace]]:
    pools: list[list[LoaderTrace]] = []
    for loader in (first, *first.peers):
        if (pool := next((pool for pool in pools if _spend_time_alike(pool[0], loader)), None)) is None:
            pools.append(pool := [])
        pool.append(loader)
    return pools


def _spend_time_alike(first: LoaderTrace, second: LoaderTrace) -> bool:
    """A sample takes about as long in both, and no line's share differs by more than sampling explains."""
    costs = sorted(each.seconds_per_sample(each.fetches) or 0 for each in (first, second))
    if costs[1] > _ALIKE_COST * costs[0]:
        return False
    for line in _seconds_by_line(first).keys() | _seconds_by_line(second).keys():
        counts = [_stacks_by_stage(each).get(line[0], 0) for each in (first, second)]
        if all(counts):
            shares = [_seconds_by_line(x).get(line, 0) / (_seconds_by_stage(x)[line[0]] or 1) for x in (first, second)]
            mean = (shares[0] * counts[0] + shares[1] * counts[1]) / sum(counts)
            error = math.sqrt(max(0, mean * (1 - mean)) * (1 / counts[0] + 1 / counts[1]))
            if abs(shares[0] - shares[1]) > max(_LEAST_SHARE, 3 * error):
                return False
    return True


@memoised
def _seconds_by_line(loader: LoaderTrace) -> dict[tuple[str, str, int], float]:
    sums = _priceable(loader).drop_nulls("line").group_by("stage", *_LINE).agg(pl.col("weight").sum() / 1e9)
    return {(stage, file, line): seconds for stage, file, line, seconds in sums.iter_rows()}


@memoised
def _seconds_by_stage(loader: LoaderTrace) -> dict[str, float]:
    return dict(_priceable(loader).group_by("stage").agg(pl.col("weight").sum() / 1e9).iter_rows())


@memoised
def _stacks_by_stage(loader: LoaderTrace) -> dict[str, int]:
    return dict(_priceable(loader).group_by("stage").len().iter_rows())


@memoised
def _pooled(loader: LoaderTrace) -> list[tuple[Json, Change]]:
    """Each costly line, and the change that removes it."""
    stacks = pl.concat(map(_priceable, _pool_of(loader)))

    def without(own: pl.DataFrame) -> Change:
        parts = own.partition_by("role", as_dict=True).items()
        return Change(cuts=tuple(cut_of(role, part, stacks.filter(role=role)) for (role,), part in parts))

    return [(hotspot, without(own)) for hotspot, own in _costliest_lines(loader.capture, stacks)]


def hotspots_outside_loaders(capture: Capture, loaders: list[LoaderTrace]) -> list[Json]:
    """Of the main threads before, between and after epochs, or of all of a script that has no loader."""
    stacks = (loaders[0].run_stacks() if loaders else staged(capture)).filter(pl.col("stage") == "setup")
    return [_priced(hotspot, None) for hotspot, _ in _costliest_lines(capture, stacks, _MOST)]


def stands_out(hotspot: Json) -> bool:
    return bool(hotspot["share"] > _CLEARLY * hotspot["error"])


def _priced(hotspot: Json, gain: float | None) -> Json:
    """With a `summary` of it all in words."""
    state = (
        f"blocked on {hotspot['blocked_on']}"
        if hotspot["blocked_on"]
        else _STATES.get(hotspot["state"], str(hotspot["state"]))
    )
    parts = [
        f"{words.percent(hotspot['share'])} (+-{100 * hotspot['error']:.0f}) of {_STAGES[hotspot['stage']]}",
        state + words.when(hotspot["inside"], f", in {hotspot['inside']}"),
        words.when(hotspot["in_slow_samples"] > 0.5, "mostly in unusually slow samples"),
        f"without it x{gain:.{2 if 1.005 < gain < 1.15 else 1}f}" if gain else "",
    ]
    place = f"{short_path(hotspot['file'])}:{hotspot['line']}"
    return {**hotspot, "place": place, "gain": gain, "summary": "; ".join(filter(None, parts))}


@memoised
def _priceable(loader: LoaderTrace) -> pl.DataFrame:
    """Its stacks in stages that have a cost in the replay, with the role or stage that holds that cost."""
    stacks, stage, in_main = loader.stacks, pl.col("stage"), pl.col("process") == loader.main.id
    has_source = any(each.role == "source" for each in loader.graph)
    is_feeding = (stage == "handoff") & in_main & pl.col("is_own") & has_source
    source = pl.lit(loader.capture.spans["source"]).gather(pl.when(pl.col("span") >= 0).then("span"))
    named = source.replace_strict(loader.stage_names, default=None, return_dtype=pl.String)
    role = (
        pl.when(stage.is_in(["sample", "collate"]) & bool(loader.stage_names))
        .then(named.fill_null("in the loop"))
        .when((stage.is_in(["sample", "collate"]) & in_main & has_source) | is_feeding)
        .then(pl.lit("source"))
        .when(stage.is_in(["sample", "collate"]))
        .then(pl.lit("loading"))
        .when(stage == "startup")
        .then(pl.when(in_main).then(pl.lit("setup")).otherwise(pl.lit("start-up")))
        .when((stage == "sampler") | ((stage == "step") & pl.Series(loader.recurring.holds(stacks["time"]))))
        .then(stage)
    )
    return stacks.with_columns(role=role, stage=pl.when(is_feeding).then(pl.lit("sample")).otherwise(stage)).drop_nulls(
        "role"
    )


def _seconds(stacks: pl.DataFrame) -> float:
    return seconds_in(stacks, pl.col("weight"))


def cut_of(role: str, part: pl.DataFrame, whole: pl.DataFrame) -> Cut:
    """What goes from a role's costs if the time of some of its stacks does."""
    cpu, blocked, helpers = (
        _seconds(part.filter(state)) / (_seconds(whole.filter(state)) or 1)
        for state in (_IS_READY, ~_IS_READY, _MAY_HAVE_HELPERS)
    )
    return Cut(role, cpu, blocked, bool(2 * part["slow"].sum() > part.height), helpers)


def _costliest_lines(
    capture: Capture, stacks: pl.DataFrame, most: int = _MOST_A_STAGE
) -> list[tuple[Json, pl.DataFrame]]:
    found = []
    for (stage,), whole in stacks.partition_by("stage", as_dict=True).items():
        weights, lines = whole["weight"].to_numpy() / 1e9, whole.drop_nulls("line").partition_by(*_LINE, as_dict=True)
        count = float(weights.sum() ** 2 / max(1e-18, (weights**2).sum()))  # of equal stacks that would tell as much
        for place, own in sorted(lines.items(), key=lambda item: -_seconds(item[1]))[:most]:
            share = _seconds(own) / (_seconds(whole) or 1)
            if own.height >= _FEWEST_STACKS and share >= _LEAST_SHARE:
                sampled = {
                    "stage": stage,
                    "share": share,
                    "error": 2 * math.sqrt((share * (1 - share) + 1 / count) / count),
                }
                found.append(({**dict(zip(_LINE, place, strict=True)), **sampled, **_described(capture, own)}, own))
    return found


def _described(capture: Capture, stacks: pl.DataFrame) -> Json:
    def commonest(column: str, among: pl.DataFrame = stacks) -> Any:
        return among.group_by(column).agg(pl.col("weight").sum()).sort("weight", column)[column][-1]

    state, place = commonest("state"), (stacks["file"][0], stacks["line"][0])
    typical = stacks.filter(pl.col("state") == state)
    blocked_on = commonest("blocked_on", typical) if state == "blocked" else None
    frames = capture.frames.filter(pl.col("stack") == commonest("stack", typical)).sort("depth")
    is_beneath = ((pl.col("file") == stacks["file"][0]) & (pl.col("line") == stacks["line"][0])).cum_max()
    beneath = [
        f"{file} {function}" for file, function in frames.filter(is_beneath).select("file", "function").rows()[1:]
    ]
    return {
        "function": min(stacks["function"].unique(), key=lambda name: ("<" in name, name)),  # not its comprehension
        "seconds": _seconds(stacks),
        "state": state,
        "inside": commonest("inside"),
        "blocked_on": blocked_on,
        "in_slow_samples": _seconds(stacks.filter("slow")) / (_seconds(stacks) or 1),
        "source": quotable_line(capture, *place),
        "advice": remedy_for(stacks["stage"][0], state, source_line(capture, *place), beneath, blocked_on),
    }
