"""How far apart two loads of a field are, from the numbers that `probes/data_check/measures.py` kept of each."""

import math
import statistics
from typing import Any, NamedTuple

import numpy as np

from looptrace import words

Fingerprint = dict[str, Any]
Pairs = list[tuple[Fingerprint, Fingerprint]]

# Arithmetic in another order changes a float's last digits: of how much the values vary, and of their size.
_OF_THE_SPREAD, _OF_THE_SIZE, _OF_A_HALFS_SIZE = 1e-4, 1e-6, 4e-3
_OF_EACH_VALUE = 1e-4


# How far a picture may move when it is decoded another way. Distances are shares of its spread. A decoder or a
# resampling filter changes its finest detail, and hardly changes the means of its 8 by 8 blocks, or of all of it.
_PIXELS, _RIM, _BLOCKS, _LEVEL = 0.25, 0.3, 0.02, 0.02
_PIXELS_IN_GREY = 0.06  # One channel may as well be a spectrogram or a heat map, which no decoder has touched.
_BRIGHTNESS, _CONTRAST = 0.015, 0.012  # of all pictures together, for each channel
_SOFTER, _SHARPER = 0.78, 1.3  # ratios of the differences between neighbouring pixels
_ALIASED, _PIXELS_IF_ALIASED = 1.08, 0.065  # Less will do together, as when a resize no longer averages.
_ANY_ONE = 3.0  # times the limit on all of them together
_CLEARLY = 2.0


class Flaw(NamedTuple):
    """What sets two runs' pictures further apart than another way of decoding them should."""

    words: str
    is_clear: bool
    """False if decoding could still be the cause, as it can be of a change in fine detail."""


def is_identical(a: Fingerprint | None, b: Fingerprint | None) -> bool:
    return a is b or bool(a and b and "hash" in a and all(a[key] == b.get(key) for key in ("type", "shape", "hash")))


def have_one_form(a: Fingerprint | None, b: Fingerprint | None) -> bool:
    if not (a and b and "sums" in a and "sums" in b):
        return False
    return all(a.get(key) == b.get(key) for key in ("type", "shape", "not_finite"))


def typical_difference(a: Fingerprint, b: Fingerprint, sums: str = "sums") -> float:
    """The root mean square of the differences between their values."""
    return math.dist(a[sums], b[sums]) / math.sqrt(math.prod(a["shape"]))


def differ_by_rounding(a: Fingerprint | None, b: Fingerprint | None) -> bool:
    """Or not at all."""
    if is_identical(a, b):
        return True
    if not (a and b and have_one_form(a, b)) or "float" not in a["type"].replace("complex", "float"):
        return False
    if a.get("is_whole") and b.get("is_whole"):  # Such as ids or times that are kept in floats.
        return typical_difference(a, b) == 0 and abs(a["mean"]) < 1e6  # A zero may have lost its sign.
    size, is_half = math.hypot(a["mean"], a["spread"]), a["type"].endswith("float16")
    if typical_difference(a, b) > _OF_THE_SPREAD * a["spread"] + (_OF_A_HALFS_SIZE if is_half else _OF_THE_SIZE) * size:
        return False
    is_compressed = "soft_sums" in a and "soft_sums" in b and not is_half
    return not is_compressed or typical_difference(a, b, "soft_sums") <= _OF_EACH_VALUE


def distance(pairs: Pairs) -> float:
    """The typical difference between values, as a share of their spread."""
    measured = [(a, b) for a, b in pairs if have_one_form(a, b)]
    scale = _rms([a["spread"] for a, _ in measured]) or _rms([a["mean"] for a, _ in measured])
    return _rms([typical_difference(a, b) for a, b in measured]) / scale if scale else 0.0


def are_pictures(pairs: Pairs) -> bool:
    """A crop of a picture may be blank, so most of them will do."""
    with_measures = sum("picture" in a and "picture" in b for a, b in pairs)
    return all(have_one_form(a, b) for a, b in pairs) and 2 * with_measures > len(pairs)


def picture_distances(pairs: Pairs) -> dict[str, Any]:
    """The first four have a figure for each pair, and the rest one for all of them."""
    pictures = [(a["picture"], b["picture"]) for a, b in pairs if "picture" in a and "picture" in b]
    # A level or two of rounding is a large part of the spread of a picture that is nearly blank.
    usual = max(statistics.median(a["spread"] for a, _ in pictures), 0.2 * _rms([a["mean"] for a, _ in pairs]))

    def apart(name: str) -> Any:
        return np.array([math.dist(a[name], b[name]) / max(usual, a["spread"]) for a, b in pictures])

    def totals(name: str) -> Any:
        return (np.mean([each[name] for each in side], axis=0) for side in zip(*pictures, strict=True))

    (old_means, new_means), (old_contrasts, new_contrasts) = totals("means"), totals("contrasts")
    old_edges, new_edges = totals("edges")
    return {
        "pixels": np.array([typical_difference(a, b) / max(usual, a.get("picture", a)["spread"]) for a, b in pairs]),
        "rim": apart("rim"),
        "blocks": apart("coarse"),
        "level": apart("means") / math.sqrt(len(old_means)),
        "brightness": np.abs(new_means - old_means).max() / usual,
        "contrast": (np.abs(new_contrasts - old_contrasts) / np.maximum(old_contrasts, 0.25 * usual)).max(),
        "sharpness": (new_edges.sum() + 1e-30) / (old_edges.sum() + 1e-30),
    }


def beyond_decoding(pairs: Pairs, slip: float = 0.0) -> Flaw | None:
    """`slip` is how far a crop may have moved by rounding, as a share of the picture's width."""
    found = picture_distances(pairs)

    def excess(name: str, limit: float) -> float:
        figures = np.atleast_1d(found[name])
        return float(np.nan_to_num(max(_rms(figures), figures.max() / _ANY_ONE) / limit, nan=np.inf))

    coarse = {
        "shows something else": excess("blocks", _BLOCKS + 9 * slip),
        "has other colours or brightness": max(
            excess("brightness", _BRIGHTNESS + slip / 2), excess("level", _LEVEL + 1.5 * slip)
        ),
        "has another contrast": excess("contrast", _CONTRAST + slip),
    }
    if (most := max(coarse.values())) > _CLEARLY:
        return Flaw(max(coarse, key=coarse.__getitem__), is_clear=True)
    is_grey = any(len(a["picture"]["means"]) == 1 for a, _ in pairs if "picture" in a)
    fine = {
        "is more blurred": found["sharpness"] < _SOFTER - min(0.1, 10 * slip),
        "is sharper or noisier": found["sharpness"]
        > (_SHARPER if excess("pixels", _PIXELS_IF_ALIASED + 25 * slip) < 1 else _ALIASED),
        "has other borders": excess("rim", _RIM + min(0.3, 30 * slip)) > 1,
        "has other fine detail": excess("pixels", (_PIXELS_IN_GREY if is_grey else _PIXELS) + min(0.25, 25 * slip)) > 1,
        "has slightly other colours or contents": most > 1,
    }
    return next((Flaw(said, is_clear=False) for said, is_there in fine.items() if is_there), None)


def change_of_scale(pairs: Pairs) -> str | None:
    old, new = (_rms([math.hypot(each["mean"], each["spread"]) for each in side]) for side in zip(*pairs, strict=True))
    if not (old and new and math.isfinite(old + new)) or 1 / 1.5 < new / old < 1.5:
        return None
    return f"has values about {words.number(max(new / old, old / new))} times {'larger' if new > old else 'smaller'}"


def _rms(values: Any) -> float:
    return math.sqrt(float(np.mean(np.square(values)))) if len(values) else 0.0
