"""A few numbers for each array, from which its distance to another run's can be estimated.

Most are projections: sums of the values under fixed pseudo-random weights. The distance between two arrays'
projections is about the distance between the arrays, yet a few dozen sums say next to nothing of a large array.
"""

import functools
import hashlib
import math
import sys
from typing import Any

_MOST_PROJECTIONS, _FEWEST_INTEGERS, _LARGEST = 32, 16, 1 << 25
_SMALLEST_SIDE, _BLOCKS = 16, 8
_LEVELS_IN_COLOUR, _LEVELS_IN_GREY, _MOST_FLAT = 12, 40, 0.5  # In a mask, most neighbours are equal.
_WEIGHTS = 65521  # a prime, so that they do not repeat in step with any row


def measures_of(array: Any) -> dict[str, Any]:
    """Nothing for a few whole numbers, such as a label, which are either the same or not."""
    numpy, kind = sys.modules["numpy"], array.dtype.kind
    if kind not in "fciub" or not 0 < array.size <= _LARGEST or (kind in "iub" and array.size < _FEWEST_INTEGERS):
        return {}
    with numpy.errstate(all="ignore"):
        values = numpy.stack([array.real, array.imag]) if kind == "c" else array
        values, found = numpy.ascontiguousarray(values, numpy.float64), dict[str, Any]()
        if kind in "fc" and not (is_finite := numpy.isfinite(values)).all():
            pattern = numpy.nan_to_num(numpy.where(is_finite, 0, values), nan=1, posinf=2, neginf=3)
            found["not_finite"] = hashlib.sha256(pattern.tobytes()).hexdigest()[:12]
            values = numpy.where(is_finite, values, 0)
        flat = values.ravel()
        found |= {"mean": _rounded(flat.mean()), "spread": _rounded(flat.std()), "sums": _projections(flat)}
        if (kind == "f" or array.dtype.name == "uint8") and (picture := _of_a_picture(values.squeeze())):
            return found | {"picture": picture}
        if kind in "fc":  # Compressed, so that a column of large values cannot hide a change in one of small values.
            found |= {"is_whole": bool((flat == flat.round()).all()), "soft_sums": _projections(numpy.arcsinh(flat), 8)}
    return found


def measures_of_list(numbers: list[Any]) -> dict[str, Any]:
    if numpy := sys.modules.get("numpy"):
        return measures_of(numpy.array(numbers))
    if type(numbers[0]) is not float or not all(map(math.isfinite, numbers)):
        return {}
    mean, weights = math.fsum(numbers) / len(numbers), _weights()

    def projections(values: list[float], most: int) -> list[float]:
        count = _projection_count(len(values), most)
        sums = (
            math.fsum(x * weights[n % _WEIGHTS] for n, x in enumerate(values) if n % count == k) for k in range(count)
        )
        return list(map(_rounded, sums))

    return {
        "mean": _rounded(mean),
        "spread": _rounded(math.sqrt(math.fsum((x - mean) * (x - mean) for x in numbers) / len(numbers))),
        "sums": projections(numbers, _MOST_PROJECTIONS),
        "is_whole": all(x.is_integer() for x in numbers),
        "soft_sums": projections(list(map(math.asinh, numbers)), 8),
    }


def _of_a_picture(values: Any) -> dict[str, Any] | None:
    """None unless it has many levels, and is in colour or smooth. That leaves out masks, tokens and features."""
    numpy = sys.modules["numpy"]
    if values.ndim >= 3 and values.shape[-1] <= 4:
        values = numpy.moveaxis(values, -1, -3)
    if values.ndim < 2 or min(values.shape[-2:]) < _SMALLEST_SIDE:
        return None
    channels = values.shape[-3] if values.ndim > 2 and values.shape[-3] in (3, 4) else 1
    planes = numpy.ascontiguousarray(values).reshape(-1, channels, *values.shape[-2:])
    means = planes.mean(axis=(0, 2, 3))
    centred = planes - means[:, None, None]
    spread = _root_mean_square(centred)
    steps = [centred[..., 1:, :] - centred[..., :-1, :], centred[..., 1:] - centred[..., :-1]]
    edges = list(map(_root_mean_square, steps))
    levels = len(numpy.unique(planes.ravel()[:: planes.size // 4096 | 1]))
    is_smooth = levels >= _LEVELS_IN_GREY and max(edges) < spread and (steps[1] == 0).mean() < _MOST_FLAT
    if not (is_smooth or (channels == 3 and levels >= _LEVELS_IN_COLOUR)):
        return None
    blocks = centred
    for axis in (-2, -1):
        starts = numpy.arange(_BLOCKS + 1) * blocks.shape[axis] // _BLOCKS
        blocks = numpy.add.reduceat(blocks, starts[:-1], axis) / numpy.diff(starts).reshape((-1, 1)[:-axis])
    rim = numpy.concatenate([centred[..., [0, -1], :].ravel(), centred[..., [0, -1]].ravel()])
    return {
        "spread": _rounded(spread),
        "means": list(map(_rounded, means)),
        "contrasts": [_rounded(_root_mean_square(blocks[:, channel])) for channel in range(channels)],
        "edges": list(map(_rounded, edges)),
        "coarse": _projections(blocks.ravel() / math.sqrt(blocks.size), 16),
        "rim": _projections(rim / math.sqrt(rim.size), 16),
    }


def _root_mean_square(values: Any) -> float:
    flat = values.ravel()
    return math.sqrt(float(sys.modules["numpy"].einsum("i,i->", flat, flat)) / flat.size)


def _projection_count(size: int, most: int) -> int:
    return max(1, min(most, size // 4))


def _projections(flat: Any, most: int = _MOST_PROJECTIONS) -> list[float]:
    """Value n goes into sum n modulo their number."""
    count = _projection_count(flat.size, most)
    weighted, whole = flat * _weights_for(flat.size), flat.size // count * count
    sums = weighted[:whole].reshape(-1, count).sum(axis=0)
    sums[: flat.size - whole] += weighted[whole:]
    return list(map(_rounded, sums.tolist()))


@functools.cache
def _weights() -> list[float]:
    """Of either sign, with a mean square of 1. They differ in size too, so that swapping two values changes a sum."""
    sizes = [(byte - 127.5) / 127.5 + math.copysign(0.5, byte - 127.5) for byte in range(256)]
    scale = math.sqrt(len(sizes) / math.fsum(size * size for size in sizes))
    table = [size * scale for size in sizes]
    return [table[byte] for byte in hashlib.shake_128(b"weights").digest(_WEIGHTS)]


@functools.cache
def _weights_as_an_array() -> Any:
    return sys.modules["numpy"].array(_weights())


def _weights_for(size: int) -> Any:
    weights = _weights_as_an_array()
    return weights[:size] if size <= _WEIGHTS else sys.modules["numpy"].resize(weights, size)


def _rounded(value: float) -> float:
    return float(f"{value:.9g}")
