"""Reads words from crops in an LMDB, and lists all of the database's keys to find each crop's."""

import io
from pathlib import Path

import lmdb
import numpy as np
import synthetic
from harness import epochs, main, stand_in_step
from PIL import Image
from torch.utils.data import DataLoader, Dataset

FIX = {"lines": ["keys = list(transaction.cursor()"]}


def generate(data: Path) -> None:
    crops = [synthetic.encoded(synthetic.photo(100, 32)[..., 0], "JPEG") for _ in range(16)]
    with lmdb.open(str(data), map_size=2**28) as database, database.begin(write=True) as transaction:
        for number, word in enumerate(synthetic.texts(6400, words=1)):
            transaction.put(f"{number:08}/{word}".encode(), crops[number % 16])


class Words(Dataset):
    def __init__(self, folder: Path, fixed: bool) -> None:
        self.database = lmdb.open(str(folder), readonly=True, lock=False)
        with self.database.begin() as transaction:
            self.keys = [key for key, _ in transaction.cursor()] if fixed else None

    def __len__(self) -> int:
        return self.database.stat()["entries"]

    def __getitem__(self, index: int) -> tuple[np.ndarray, str]:
        with self.database.begin() as transaction:
            keys = self.keys
            if keys is None:
                keys = list(transaction.cursor().iternext(values=False))
            crop = Image.open(io.BytesIO(transaction.get(keys[index])))
        return np.asarray(crop, np.float32) / 255, keys[index].decode().partition("/")[2]


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Words(data, fixed), batch_size=64, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
