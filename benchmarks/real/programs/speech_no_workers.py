"""Turns FLAC utterances into spectrograms with soundfile and SciPy, in the training process itself."""

from pathlib import Path

import numpy as np
import soundfile
import synthetic
from harness import epochs, main, stand_in_step
from scipy import signal
from torch.utils.data import DataLoader, Dataset

FIX = {"settings": {"num_workers": 2}}


def generate(data: Path) -> None:
    for number in range(272):
        soundfile.write(data / f"{number}.flac", synthetic.signal(3 * 16_000) / 2, 16_000)


class Utterances(Dataset):
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*.flac"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        wave, rate = soundfile.read(self.files[index], dtype="float32")
        wave = signal.resample_poly(wave, np.random.choice([9, 11]), 10)[: 5 * rate // 2]
        wave += np.random.normal(0, 0.003, len(wave))
        _, _, power = signal.spectrogram(wave, rate, "hann", nperseg=400, noverlap=240)
        return np.log(power[:80] + 1e-10), index % 35


def train(data: Path, fixed: bool) -> None:
    workers = 2 if fixed else 0
    loader = DataLoader(Utterances(data), batch_size=8, shuffle=True, num_workers=workers)
    for _ in epochs(2):
        for batch in loader:
            stand_in_step(batch, milliseconds=12)


if __name__ == "__main__":
    main(generate, train)
