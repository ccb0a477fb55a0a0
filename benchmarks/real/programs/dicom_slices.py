"""Classifies a small set of compressed DICOM slices, which pydicom decompresses again in every epoch."""

from pathlib import Path

import numpy as np
import pydicom
import synthetic
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {
    "lines": ["pixels = scan.pixel_array"],
    "advice": r"\bcache|uncompressed|(decode|decompress|convert|do|compute|save|load|read)\b.{0,50}\bonce\b",
}


def generate(data: Path) -> None:
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.RescaleSlope, scan.RescaleIntercept = pydicom.uid.CTImageStorage, 1, -1024
    scan.set_pixel_data(synthetic.photo(512, 512)[..., 0].astype(np.uint16) * 8, "MONOCHROME2", 12)
    scan.compress(pydicom.uid.RLELossless)
    for number in range(48):
        scan.save_as(data / f"{number}.dcm", enforce_file_format=True)


def hounsfield(path: Path) -> np.ndarray:
    scan = pydicom.dcmread(path)
    pixels = scan.pixel_array
    return pixels.astype(np.float32) * float(scan.RescaleSlope) + float(scan.RescaleIntercept)


class Slices(Dataset):
    def __init__(self, folder: Path, fixed: bool) -> None:
        self.files = sorted(folder.glob("*.dcm"))
        self.decoded = [hounsfield(path) for path in self.files] if fixed else None

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        image = self.decoded[index] if self.decoded else hounsfield(self.files[index])
        top, left = np.random.randint(0, 64, 2)
        return np.clip(image[top : top + 448 : 2, left : left + 448 : 2], -160, 240) / 400, index % 2


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Slices(data, fixed), batch_size=8, shuffle=True, num_workers=2, persistent_workers=True)
    for _ in epochs(8):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
