from pathlib import Path

import numpy as np
from PIL import Image


def write_jpegs(count):
    """Writes pictures/0/*.jpg under the working directory, and returns their paths."""
    paths = [Path(f"pictures/0/{number:02}.jpg") for number in range(count)]
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        noise = np.random.default_rng(number).integers(0, 256, (6, 8, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((64, 48)).save(path)
    return paths
