"""The names that `--faster` accepts, and the part of a loader's costs that each stands for."""

import difflib

from looptrace.errors import LooptraceError
from looptrace.profile.graph import LOADING, Cut
from looptrace.profile.loader import LoaderProfile, once_per_loader
from looptrace.simulate.changes import Change

_SYNONYMS = {
    **dict.fromkeys(("samples", "load", "loading", "fetch", "dataset", "source", "__getitem__"), "sample"),
    **dict.fromkeys(("start-up", "worker-startup"), "startup"),
    "hand-off": "transfer",
    "operator": "operators",
}


@once_per_loader
def named_parts(loader: LoaderProfile) -> dict[str, tuple[tuple[str, ...], float]]:
    """For each name, its roles and its share of them."""
    roles = {"step", *loader.roles}
    parts: dict[str, tuple[tuple[str, ...], float]] = {
        role: ((role,), 1.0) for role in ("step", "sampler", "transfer", "startup", "operators") if role in roles
    }
    parts["step"] = ("step", "device"), 1.0
    sample = 1 - loader.collate_share
    loading = {"sample": sample * bool(roles & set(LOADING)), "collate": loader.collate_share}
    loading |= {name: share * sample for name, share in loader.transform_shares.items()} | loader.span_shares
    loading = _stream_shares(loader) | loading
    inner: dict[str, tuple[tuple[str, ...], float]] = {
        name: (("operators",), share) for name, share in loader.operator_shares.items()
    }
    inner |= {name: (LOADING, share) for name, share in loading.items() if share}
    return parts | {name: part for name, part in inner.items() if name not in parts}


def _stream_shares(loader: LoaderProfile) -> dict[str, float]:
    """A stream's stage goes by its function's name, and by its own, which stands for all stages of that name."""
    shares: dict[str, float] = {}
    for stage in loader.stream_stages:
        for name in filter(None, dict.fromkeys((stage.name, stage.function))):
            shares[name] = shares.get(name, 0.0) + stage.share
    return shares


def speed_up(loader: LoaderProfile, factors: dict[str, float]) -> Change:
    return Change(cuts=tuple(cut for name, factor in factors.items() for cut in _cuts(loader, name, 1 - 1 / factor)))


def _cuts(loader: LoaderProfile, name: str, saved: float) -> list[Cut]:
    if stages := [stage for stage in loader.stream_stages if stage.cut and name in (stage.name, stage.function)]:
        return [cut for stage in stages for cut in stage.removal(saved)]
    roles, share = named_parts(loader)[name]
    return [Cut(role, share * saved, share * saved) for role in roles]


def canonical(name: str, known: list[str]) -> str:
    by_spelling = {stage.lower(): stage for stage in known}
    wanted = name.lower().removeprefix("fn.")
    if found := by_spelling.get(wanted) or by_spelling.get(_SYNONYMS.get(wanted, "")):
        return found
    close = difflib.get_close_matches(wanted, by_spelling, 1)
    hint = f"Did you mean {by_spelling[close[0]]}? " if close else ""
    raise LooptraceError(f"this run has no stage named {name!r}. {hint}Its stages are: {', '.join(known)}.")
