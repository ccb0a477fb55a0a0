"""Segments cells in small patches of microscope slides, and has tifffile read a whole slide for each patch."""

from pathlib import Path

import numpy as np
import synthetic
import tifffile
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {"advice": r"memmap|mmap|memory.map|aszarr|(only|just) (the|that) (part|region|tiles?|patch|window|crop)"}
PATCH = 128


def generate(data: Path) -> None:
    slide = np.tile(synthetic.photo(1024, 1024), (3, 3, 1))
    for number in range(4):
        tifffile.imwrite(data / f"{number}.tif", slide)


class Patches(Dataset):
    def __init__(self, folder: Path, fixed: bool) -> None:
        self.slides = sorted(folder.glob("*.tif"))
        self.mapped = [tifffile.memmap(path, mode="r") for path in self.slides] if fixed else None

    def __len__(self) -> int:
        return 400 * len(self.slides)

    def __getitem__(self, index: int) -> np.ndarray:
        number = index % len(self.slides)
        slide = self.mapped[number] if self.mapped else tifffile.imread(self.slides[number])
        top, left = np.random.randint(0, np.subtract(slide.shape[:2], PATCH))
        patch = np.rot90(slide[top : top + PATCH, left : left + PATCH], np.random.randint(4))
        return np.array(patch, np.float32) / 255


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Patches(data, fixed), batch_size=8, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=7)


if __name__ == "__main__":
    main(generate, train)
