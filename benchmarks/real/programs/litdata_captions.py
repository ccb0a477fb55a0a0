"""Trains on images that litdata streams from chunks. A stand-in for a remote service gives each one its caption."""

import io
import time
from pathlib import Path

import litdata
import numpy as np
import synthetic
import torch
from harness import epochs, main, stand_in_step
from PIL import Image

FIX = {"settings": {"num_workers": 3}}


def generate(data: Path) -> None:
    (data / "chunks").mkdir()
    cache = litdata.streaming.Cache(str(data / "chunks"), chunk_size=40)
    for number in range(960):
        cache[number] = {"jpeg": synthetic.encoded(synthetic.photo(96, 96), "JPEG"), "id": number}
    cache.done()
    cache.merge()


def with_caption(row: dict) -> tuple[torch.Tensor, int]:
    image = torch.from_numpy(np.array(Image.open(io.BytesIO(row["jpeg"]))))
    time.sleep(0.006)  # Stands in for a request to a captioning service.
    return image, row["id"] % 10


def train(data: Path, fixed: bool) -> None:
    images = litdata.StreamingDataset(str(data / "chunks"), transform=with_caption, shuffle=True)
    loader = litdata.StreamingDataLoader(images, batch_size=8, num_workers=3 if fixed else 1)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=16)


if __name__ == "__main__":
    main(generate, train)
