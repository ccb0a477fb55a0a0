"""Classifies web pages, from which Beautiful Soup takes the text in the training process itself."""

import zlib
from pathlib import Path

import numpy as np
import synthetic
from bs4 import BeautifulSoup
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {"settings": {"num_workers": 2}}


def generate(data: Path) -> None:
    texts = synthetic.texts(800 * 40, words=8)
    for number in range(800):
        items = "".join(f'<li><a href="/{text[:4]}">{text}</a></li>' for text in texts[number::800])
        (data / f"{number}.html").write_text(f"<html><body><ul>{items}</ul></body></html>")


class Pages(Dataset):
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*.html"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        page = BeautifulSoup(self.files[index].read_text(), "html.parser")
        links = page.select("ul > li > a")
        words = [word for link in links if np.random.random() > 0.1 for word in link.get_text().split()]
        return np.bincount([zlib.crc32(word.encode()) % 512 for word in words], minlength=512), index % 5


def train(data: Path, fixed: bool) -> None:
    workers = 2 if fixed else 0
    loader = DataLoader(Pages(data), batch_size=8, shuffle=True, num_workers=workers)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=12)


if __name__ == "__main__":
    main(generate, train)
