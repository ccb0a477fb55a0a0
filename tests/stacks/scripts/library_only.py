"""None of the user's code runs in a sample."""

from torch.utils.data import DataLoader, Subset
from torchvision.datasets import FakeData
from torchvision.transforms import ToTensor

data = Subset(FakeData(100, (3, 600, 600), transform=ToTensor()), range(100))
for _ in DataLoader(data, batch_size=2, num_workers=1):
    pass
