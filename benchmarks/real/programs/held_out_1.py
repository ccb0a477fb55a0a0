"""Maps land cover from windows of tiled GeoTIFF scenes, and has rasterio read a whole scene for each window."""

from pathlib import Path

import numpy as np
import rasterio
import synthetic
from harness import epochs, main, stand_in_step
from rasterio.windows import Window
from torch.utils.data import DataLoader, Dataset

FIX = {"advice": r"\bwindow|(only|just) (the|that) (part|region|tiles?|patch|crop)"}
SIDE, CROP = 1536, 128


def generate(data: Path) -> None:
    layout = {"tiled": True, "compress": "deflate", "transform": rasterio.Affine.scale(10, -10), "crs": "EPSG:32633"}
    for number in range(4):
        with rasterio.open(data / f"{number}.tif", "w", "GTiff", SIDE, SIDE, 3, dtype="uint8", **layout) as scene:
            scene.write(synthetic.photo(SIDE, SIDE).transpose(2, 0, 1))


class Scenes(Dataset):
    def __init__(self, folder: Path, fixed: bool) -> None:
        self.files, self.fixed = sorted(folder.glob("*.tif")), fixed

    def __len__(self) -> int:
        return 40 * len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        top, left = np.random.randint(0, SIDE - CROP, 2)
        with rasterio.open(self.files[index % len(self.files)]) as scene:
            if self.fixed:
                bands = scene.read(window=Window(left, top, CROP, CROP))
            else:
                bands = scene.read()[:, top : top + CROP, left : left + CROP]
        return bands.astype(np.float32) / 255


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Scenes(data, fixed), batch_size=2, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=15)


if __name__ == "__main__":
    main(generate, train)
