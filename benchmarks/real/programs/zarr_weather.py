"""Forecasts weather from a Zarr store whose chunks each hold 48 hours, and unpacks them all to read two."""

import tempfile
from pathlib import Path

import numpy as np
import synthetic
import zarr
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {"advice": r"rechunk|chunks ?=|smaller chunks|(one|fewer)( \w+)? (to a|per|in each) chunk"}


def generate(data: Path) -> None:
    fields = synthetic.signal(192, 4, 64, 128).round(3)
    zarr.create_array(data / "reanalysis.zarr", data=fields, chunks=(48, 4, 64, 128))


class Forecasts(Dataset):
    def __init__(self, fields: zarr.Array) -> None:
        self.fields = fields

    def __len__(self) -> int:
        return self.fields.shape[0] - 1

    def __getitem__(self, hour: int) -> tuple[np.ndarray, np.ndarray]:
        now, later = self.fields[hour : hour + 2]
        return (now - now.mean()) / now.std(), later - now


def train(data: Path, fixed: bool) -> None:
    fields = zarr.open_array(data / "reanalysis.zarr", mode="r")
    with tempfile.TemporaryDirectory() as scratch:
        if fixed:
            fields = zarr.create_array(scratch, data=fields[:], chunks=(1, *fields.shape[1:]))
        loader = DataLoader(Forecasts(fields), batch_size=4, shuffle=True, num_workers=2, persistent_workers=True)
        for _ in epochs(3):
            for batch in loader:
                stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
