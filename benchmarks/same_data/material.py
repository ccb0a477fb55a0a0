"""Small generated data, and the dataset that most of the programs use."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, count: int, load: Callable[[int], Any]) -> None:
        self.count, self.load = count, load

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.load(index)


def loader_of(count: int, load: Callable[[int], Any], **options: Any) -> DataLoader:
    return DataLoader(Samples(count, load), **{"batch_size": 8, "shuffle": True, **options})


def photo(seed: int, width: int = 512, height: int = 384) -> np.ndarray:
    """Detail at every scale, in colours that go together, with hard edges and a little grain, as a photograph has."""
    random, pixels = np.random.default_rng(seed), np.zeros((height, width, 3))
    for cells in (3, 6, 12, 24, 48, 96):
        layer = random.normal(0, 1, (cells, cells, 1)) + random.normal(0, 0.4, (cells, cells, 3))
        smooth = Image.fromarray((128 + 30 * layer).clip(0, 255).astype(np.uint8)).resize(
            (width, height), Image.BICUBIC
        )
        pixels += (np.asarray(smooth) - 128.0) * (3 / cells) ** 0.4
    for _ in range(4):
        top, left = random.integers(0, height), random.integers(0, width)
        pixels[top : top + height // 4, left : left + width // 4] += random.normal(0, 30, 3)
    return (pixels + np.array([125, 115, 100]) + random.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)


def jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def photos_in(folder: Path, count: int = 24) -> list[Path]:
    """In a folder for each of four classes."""
    paths = [folder / f"class{number * 4 // count}" / f"{number:03}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg(photo(number)))
    return paths


def opened(source: Any, draft: int | None = None) -> Image.Image:
    image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    if draft:
        image.draft("RGB", (draft, draft))
    return image.convert("RGB")
