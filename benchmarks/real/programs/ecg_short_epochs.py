"""Fine-tunes on a few ECGs from an HDF5 file, in many short epochs that each start their workers again."""

from pathlib import Path

import h5py
import numpy as np
import synthetic
from harness import epochs, main, stand_in_step
from scipy import signal
from torch.utils.data import DataLoader, Dataset

FIX = {"settings": {"persistent_workers": True}}


def generate(data: Path) -> None:
    with h5py.File(data / "ecg.h5", "w") as file:
        file.create_dataset("leads", data=synthetic.signal(24, 12, 2500), chunks=(1, 12, 2500), compression="gzip")
        file["rhythm"] = synthetic.random.integers(0, 5, 24)


class Recordings(Dataset):
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, None
        self.band = signal.butter(3, (0.5, 40), "bandpass", fs=250, output="sos")
        with h5py.File(path) as file:
            self.rhythms = file["rhythm"][:]

    def __len__(self) -> int:
        return len(self.rhythms)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        if self.file is None:  # Each worker needs a handle of its own.
            self.file = h5py.File(self.path)
        start = np.random.randint(500)
        leads = self.file["leads"][index, :, start : start + 2000]
        return signal.sosfiltfilt(self.band, leads).astype(np.float32), self.rhythms[index]


def train(data: Path, fixed: bool) -> None:
    recordings = Recordings(data / "ecg.h5")
    options = {"persistent_workers": True} if fixed else {}
    loader = DataLoader(recordings, batch_size=4, shuffle=True, num_workers=2, **options)
    for _ in epochs(30):
        for batch in loader:
            stand_in_step(batch, milliseconds=6)


if __name__ == "__main__":
    main(generate, train)
