"""The names that `--faster` accepts, and the part of a loader's costs that each stands for."""

import difflib

import polars as pl

from looptrace.analysis.changes import Change, Cut
from looptrace.errors import LooptraceError
from looptrace.model.intervals import Intervals, total
from looptrace.model.trace import LoaderTrace, memoised, seconds_in

LOADING = ("loading", "source")

_SYNONYMS = {
    **dict.fromkeys(("samples", "load", "loading", "fetch", "dataset", "source", "__getitem__"), "sample"),
    **dict.fromkeys(("start-up", "worker-startup"), "startup"),
    "hand-off": "transfer",
    "operator": "operators",
}


@memoised
def named_parts(loader: LoaderTrace) -> dict[str, tuple[tuple[str, ...], float]]:
    """For each name, its roles and its share of them."""
    roles = {"step", *(record.role for record in loader.records.values())}
    parts: dict[str, tuple[tuple[str, ...], float]] = {
        role: ((role,), 1.0) for role in ("step", "sampler", "transfer", "startup", "operators") if role in roles
    }
    parts["step"] = ("step", "device"), 1.0
    sample = 1 - loader.collate_share
    loading = {"sample": sample * bool(roles & set(LOADING)), "collate": loader.collate_share}
    loading |= {name: share * sample for name, share in loader.transform_shares.items()} | _span_shares(loader)
    inner: dict[str, tuple[tuple[str, ...], float]] = {
        name: (("operators",), share) for name, share in loader.operator_shares.items()
    }
    inner |= {name: (LOADING, share) for name, share in loading.items() if share}
    return parts | {name: part for name, part in inner.items() if name not in parts}


def speed_up(loader: LoaderTrace, factors: dict[str, float]) -> Change:
    parts = [(*named_parts(loader)[name], 1 - 1 / factor) for name, factor in factors.items()]
    return Change(
        cuts=tuple(Cut(role, share * saved, share * saved) for roles, share, saved in parts for role in roles)
    )


def _span_shares(loader: LoaderTrace) -> dict[str, float]:
    """Of the time in fetches, the share inside each of the user's own spans."""
    spans, fetches = loader.capture.spans.filter(pl.col("kind") == "span").drop_nulls("name"), loader.fetches
    seconds = total(
        {str(name): (Intervals.of(named) & Intervals.of(fetches.filter(pl.col("lane") == lane))).seconds}
        for (lane, name), named in spans.join(fetches, on="lane", how="semi").group_by("lane", "name")
    )
    return {name: amount / seconds_in(fetches) for name, amount in sorted(seconds.items()) if amount}


def canonical(name: str, known: list[str]) -> str:
    by_spelling = {stage.lower(): stage for stage in known}
    wanted = name.lower().removeprefix("fn.")
    if found := by_spelling.get(wanted) or by_spelling.get(_SYNONYMS.get(wanted, "")):
        return found
    close = difflib.get_close_matches(wanted, by_spelling, 1)
    hint = f"Did you mean {by_spelling[close[0]]}? " if close else ""
    raise LooptraceError(f"this run has no stage named {name!r}. {hint}Its stages are: {', '.join(known)}.")
