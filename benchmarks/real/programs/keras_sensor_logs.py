"""Parses sensor logs in a Keras PyDataset whose two workers are threads, though parsing holds the GIL."""

import csv
import os
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import keras
import numpy as np
from harness import epochs, main, stand_in_step

FIX = {"settings": {"use_multiprocessing": True}}
EXTRA = "keras"


def generate(data: Path) -> None:
    readings = np.random.default_rng(0).normal(size=(1500, 6))
    for number in range(64):
        np.savetxt(data / f"{number}.csv", readings + number, fmt="%.4f", delimiter=",")


class Logs(keras.utils.PyDataset):
    def __init__(self, data: Path, **options: object) -> None:
        super().__init__(**options)
        self.paths = sorted(data.glob("*.csv")) * 16

    def __len__(self) -> int:
        return len(self.paths) // 16

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        windows = []
        for path in self.paths[16 * index : 16 * index + 16]:
            rows = [[float(cell) for cell in row] for row in csv.reader(path.read_text().splitlines())]
            windows.append(rows[::50])
        return np.float32(windows), np.zeros(len(windows), "float32")


class StandIn(keras.callbacks.Callback):
    def on_train_begin(self, logs: object = None) -> None:
        epochs(2)

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        stand_in_step(batch, milliseconds=5)


def train(data: Path, fixed: bool) -> None:
    model = keras.Sequential([keras.Input((30, 6)), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(np.zeros((16, 30, 6)), np.zeros(16))
    model.fit(Logs(data, workers=2, use_multiprocessing=fixed), epochs=2, verbose=0, callbacks=[StandIn()])


if __name__ == "__main__":
    main(generate, train)
