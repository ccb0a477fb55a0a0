"""An ordinary torchvision input pipeline. Trace it with `looptrace run examples/dataloader_jpegs.py`."""

import time

import torch
from make_jpegs import FOLDER, jpegs
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

STEP_S = 0.02  # stands in for a step on a GPU


def main() -> None:
    jpegs()
    augment = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    loader = DataLoader(ImageFolder(FOLDER, augment), batch_size=32, shuffle=True, num_workers=1)
    for epoch in range(2):
        seen = 0
        for images, _labels in loader:
            time.sleep(STEP_S)
            seen += len(images)
        print(f"epoch {epoch}: {seen} images")


if __name__ == "__main__":
    main()
