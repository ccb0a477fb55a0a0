"""Decodes large JPEGs only to shrink them. `prove_a_fix.py` finds that, fixes it and proves the fix."""

import numpy as np
import torch
from make_jpegs import jpegs
from PIL import Image
from torch.utils.data import DataLoader, Dataset

SIZE = (120, 90)


class Photos(Dataset):
    def __init__(self) -> None:
        self.paths = jpegs()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = Image.open(self.paths[index])
        image = image.convert("RGB")
        pixels = torch.from_numpy(np.array(image.resize(SIZE, Image.Resampling.BOX)))
        return pixels.flip(1) if torch.rand(1) < 0.5 else pixels, int(self.paths[index].parent.name)


if __name__ == "__main__":
    loader = DataLoader(Photos(), batch_size=16, shuffle=True)
    for epoch in range(3):
        print(f"epoch {epoch}: {sum(len(labels) for _, labels in loader)} images")
