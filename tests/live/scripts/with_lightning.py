"""Lightning's Trainer. Usage: with_lightning.py DEVICES"""

import sys
import time

import lightning
import torch
from torch.utils.data import DataLoader, IterableDataset


class Training:
    def __len__(self):
        return 32

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(2)


class Validation(Training):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.ones(2)


class Unsized(IterableDataset):
    def __iter__(self):
        return iter(torch.ones(100, 2))


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def train_dataloader(self):
        return DataLoader(Training(), 4, num_workers=1)  # the train loader

    def val_dataloader(self):
        return DataLoader(Validation(), 2)  # the val loader

    def training_step(self, batch):
        return self.layer(batch).sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    devices = int(sys.argv[1])
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    lightning.Trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1, devices=devices, **quiet).fit(Model())
    if devices == 1:
        lightning.Trainer(max_steps=5, limit_val_batches=0, **quiet).fit(Model(), DataLoader(Unsized(), 4))
