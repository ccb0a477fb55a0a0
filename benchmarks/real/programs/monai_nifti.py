"""Segments CT patches with MONAI, which unzips, turns, smooths and trims each whole scan again for every patch."""

from pathlib import Path

import nibabel
import numpy as np
import synthetic
from harness import epochs, main, stand_in_step
from monai import transforms
from monai.data import CacheDataset, DataLoader, Dataset

FIX = {"advice": r"CacheDataset|PersistentDataset"}
KEYS = ("image", "label")


def generate(data: Path) -> None:
    inside = np.linalg.norm(np.mgrid[-1:1:144j, -1:1:144j, -1:1:80j], axis=0)
    for patient in range(6):
        scan = np.where(inside < 0.9, synthetic.signal(*inside.shape) * 400 + 100, -1000).astype(np.int16)
        for key, volume in (("image", scan), ("label", (inside < 0.3).astype(np.uint8))):
            nibabel.save(nibabel.Nifti1Image(volume, np.diag([-1, -1, 2, 1])), data / f"{key}-{patient}.nii.gz")


def train(data: Path, fixed: bool) -> None:
    patients = [{key: data / f"{key}-{patient}.nii.gz" for key in KEYS} for patient in range(6)]
    prepare = transforms.Compose(
        [
            transforms.LoadImaged(KEYS, ensure_channel_first=True),
            transforms.Orientationd(KEYS, axcodes="RAS", labels=None),
            transforms.ScaleIntensityRanged("image", -200, 300, 0, 1, clip=True),
            transforms.GaussianSmoothd("image", sigma=0.5),
            transforms.CropForegroundd(KEYS, source_key="image"),
            transforms.RandSpatialCropd(KEYS, roi_size=40),
            transforms.RandFlipd(KEYS, prob=0.5, spatial_axis=0),
            transforms.RandShiftIntensityd("image", offsets=0.1, prob=0.5),
            transforms.ToTensord(KEYS, track_meta=False),
        ]
    )
    kind = CacheDataset if fixed else Dataset
    scans = kind(patients, prepare)
    loader = DataLoader(scans, batch_size=1, shuffle=True, num_workers=2, persistent_workers=True)
    for _ in epochs(5):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
