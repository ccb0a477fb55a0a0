"""Samples whose time goes to one transform of two."""

import time

from torch.utils.data import DataLoader
from torchvision.datasets import FakeData
from torchvision.transforms import Compose, ToTensor


class Dawdle:
    def __call__(self, image):
        time.sleep(0.02)
        return image


list(DataLoader(FakeData(32, (3, 8, 8), transform=Compose([Dawdle(), ToTensor()])), batch_size=2))
