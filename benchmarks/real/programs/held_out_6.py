"""Segments small crops of fundus photos, and has scikit-image rotate each whole photo before it takes the crop."""

from pathlib import Path

import numpy as np
import synthetic
from harness import epochs, main, stand_in_step
from skimage import exposure, transform
from torch.utils.data import DataLoader, Dataset

# The angle is random, so nothing can be done ahead of training, and the line alone does not show the fix.
FIX = {"advice": r"\bcrop\b.{0,40}\b(first|before)|\b(after|on) the crop|only the part"}
SIDE, CROP, MARGIN = 512, 96, 20


def generate(data: Path) -> None:
    np.save(data / "photos.npy", np.stack([synthetic.photo(SIDE, SIDE) for _ in range(16)]))


class Crops(Dataset):
    def __init__(self, path: Path, fixed: bool) -> None:
        self.photos, self.fixed = np.load(path), fixed

    def __len__(self) -> int:
        return 20 * len(self.photos)

    def __getitem__(self, index: int) -> np.ndarray:
        photo, side = self.photos[index % len(self.photos)], CROP + 2 * MARGIN
        top, left = np.random.randint(0, SIDE - side, 2)
        if self.fixed:
            photo, top, left = photo[top : top + side, left : left + side], 0, 0
        turned = transform.rotate(photo, np.random.uniform(0, 360), mode="reflect")
        crop = turned[top + MARGIN :, left + MARGIN :][:CROP, :CROP]
        return exposure.adjust_gamma(crop, np.random.uniform(0.8, 1.2)).astype(np.float32)


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Crops(data / "photos.npy", fixed), batch_size=4, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=15)


if __name__ == "__main__":
    main(generate, train)
