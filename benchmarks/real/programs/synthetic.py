"""Seeded data that compresses and decodes much as the real thing does."""

import io
import string

import numpy as np
from PIL import Image

random = np.random.default_rng(0)


def photo(width: int, height: int) -> np.ndarray:
    """Smooth, with a little grain."""
    coarse = Image.fromarray(random.integers(0, 240, (height // 24 + 1, width // 24 + 1, 3), np.uint8))
    grain = random.integers(0, 12, (height, width, 3), np.uint8)
    return np.asarray(coarse.resize((width, height), Image.BILINEAR)) + grain


def encoded(pixels: np.ndarray, kind: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=90, compress_level=3)
    return file.getvalue()


def signal(*shape: int) -> np.ndarray:
    """A random walk along the last axis, within -1 and 1."""
    walk = random.standard_normal(shape, np.float32).cumsum(axis=-1)
    return walk / np.abs(walk).max()


def texts(count: int, words: int) -> list[str]:
    """Made-up words, of which a few are common and most are rare."""
    letters = list(string.ascii_lowercase)
    vocabulary = np.array(["".join(random.choice(letters, random.integers(2, 10))) for _ in range(4000)], object)
    return [" ".join(vocabulary[ranks % len(vocabulary)]) for ranks in random.zipf(1.2, (count, words))]
