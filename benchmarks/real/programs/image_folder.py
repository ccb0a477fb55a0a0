"""Classifies camera photos with torchvision's ImageFolder, which decodes three megapixels to train on 160x160."""

from pathlib import Path

import synthetic
import torch
from harness import epochs, main, stand_in_step
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

FIX = {"advice": r"\bdraft\b|decode (them|it|the \w+) (smaller|at a)|(shrink|resize) the (files|images|photos) once"}


def generate(data: Path) -> None:
    for species in ("heron", "kestrel", "plover", "wren"):
        (data / species).mkdir()
        jpeg = synthetic.encoded(synthetic.photo(2048, 1536), "JPEG")
        for number in range(24):
            (data / species / f"{number}.jpg").write_bytes(jpeg)


def open_small(path: str) -> Image.Image:
    image = Image.open(path)
    image.draft("RGB", (256, 192))
    return image.convert("RGB")


def train(data: Path, fixed: bool) -> None:
    augment = v2.Compose(
        [
            v2.RandomResizedCrop(160),
            v2.RandomHorizontalFlip(),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    options = {"loader": open_small} if fixed else {}
    birds = ImageFolder(data, augment, **options)
    loader = DataLoader(birds, batch_size=4, shuffle=True, num_workers=2, persistent_workers=True)
    for _ in epochs(2):
        for batch in loader:
            stand_in_step(batch, milliseconds=20)


if __name__ == "__main__":
    main(generate, train)
