"""Columns of numbers and lists of text, compressed for the page. assets/unpack.js is the other half."""

import base64
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

LARGEST_NUMBER = 2**51  # what JavaScript holds exactly, once the sign is folded in

_THREADS = 4


def pack_columns(columns: pl.DataFrame) -> dict[str, list[str]]:
    with ThreadPoolExecutor(_THREADS) as pool:  # NumPy and zlib both let go of the GIL
        return dict(zip(columns.columns, pool.map(_pack_numbers, columns), strict=True))


def _pack_numbers(column: pl.Series) -> list[str]:
    """A plane for each byte that the largest number needs. Like bytes side by side compress far better.

    Null is 0, and 0, -1, 1, -2... are 1, 2, 3, 4...
    """
    values = column.cast(pl.Int64).fill_null(0).to_numpy()
    codes = ((values << 1) ^ (values >> 63)) + 1
    if column.has_nulls():
        codes *= column.is_not_null().to_numpy()
    planes = codes.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8)
    needed = (int(codes.max(initial=0)).bit_length() + 7) // 8
    return [_deflate(planes[:, byte].tobytes(), zlib.Z_RLE) for byte in range(needed)]


def pack_texts(texts: list[str]) -> str:
    return _deflate(json.dumps(texts).encode(), zlib.Z_DEFAULT_STRATEGY)


def _deflate(data: bytes, strategy: int) -> str:
    compressor = zlib.compressobj(1, strategy=strategy)
    return base64.b64encode(compressor.compress(data) + compressor.flush()).decode()
