"""Denoises slide tiles with SciPy inside a tf.data map, which calls it for one tile at a time."""

from pathlib import Path

import numpy as np
import synthetic
import tensorflow as tf
from harness import epochs, main, stand_in_step
from scipy import ndimage

FIX = {"settings": {"num_parallel_calls": 2}}
EXTRA = "tensorflow"


def generate(data: Path) -> None:
    jpeg = synthetic.encoded(synthetic.photo(224, 224), "JPEG")
    for number in range(320):
        (data / f"{number}.jpg").write_bytes(jpeg)


def denoise(tile: np.ndarray) -> np.ndarray:
    return ndimage.median_filter(tile[..., 0], size=3)


def load(path: tf.Tensor) -> tf.Tensor:
    tile = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.random_flip_left_right(tf.numpy_function(denoise, [tile], tf.uint8)[..., None])


def train(data: Path, fixed: bool) -> None:
    tiles = tf.data.Dataset.list_files(str(data / "*.jpg"), seed=0)
    tiles = tiles.map(load, num_parallel_calls=2 if fixed else None)
    tiles = tiles.batch(16).prefetch(tf.data.AUTOTUNE)
    for _ in epochs(3):
        for batch in tiles:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
