"""Writes the JPEG files that the other examples read, as one folder per class."""

from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(__file__).parent / "jpegs"
COUNT, CLASSES = 512, 4


def jpegs() -> list[Path]:
    """The files' paths. Any that is missing is written first."""
    paths = [FOLDER / str(number % CLASSES) / f"{number:04}.jpg" for number in range(COUNT)]
    for number, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            blotches = np.random.default_rng(number).integers(0, 256, (48, 64, 3), dtype=np.uint8)
            draft = path.with_suffix(".part")
            Image.fromarray(blotches).resize((640, 480), Image.Resampling.BICUBIC).save(draft, "JPEG", quality=90)
            draft.replace(path)
    return paths


if __name__ == "__main__":
    print(f"{len(jpegs())} JPEG files in {FOLDER}")
