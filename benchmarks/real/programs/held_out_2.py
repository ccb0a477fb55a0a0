"""Forecasts from hours of a NetCDF file, which xarray opens and decodes again for every sample."""

from pathlib import Path

import numpy as np
import synthetic
import xarray as xr
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {"lines": ["fields = xr.open_dataset(self.path)"]}
HOURS, NAMES = 800, ("wind_u", "wind_v", "temperature", "pressure", "humidity", "rain", "cloud", "snow")


def generate(data: Path) -> None:
    fields = {name: (("time", "y", "x"), synthetic.signal(HOURS, 32, 32)) for name in NAMES}
    xr.Dataset(fields, {"time": xr.date_range("2020-01-01", periods=HOURS, freq="h")}).to_netcdf(data / "hours.nc")


class Hours(Dataset):
    def __init__(self, path: Path, fixed: bool) -> None:
        self.path, self.fixed, self.kept = path, fixed, None

    def __len__(self) -> int:
        return HOURS - 1

    def __getitem__(self, hour: int) -> tuple[np.ndarray, np.ndarray]:
        fields = self.kept
        if fields is None:
            fields = xr.open_dataset(self.path)
        if self.fixed:
            self.kept = fields
        now, later = fields["temperature"][hour : hour + 2].to_numpy()
        return now, later - now


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Hours(data / "hours.nc", fixed), batch_size=8, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
