"""Ultralytics' endless loaders. Importing it patches torch and PIL, so it has a script of its own."""

import time

import torch
from telling import tell
from ultralytics.data.build import build_dataloader


class Boxes:
    def __len__(self):
        return 48

    def __getitem__(self, index):
        time.sleep(0.005)
        return index


torch.manual_seed(0)
training = build_dataloader(Boxes(), 4, workers=2, shuffle=True)
validation = build_dataloader(Boxes(), 8, workers=1, shuffle=False)
batches = []
for _ in range(2):
    batches.append([batch.tolist() for batch in training])
    with torch.no_grad():
        batches.append([batch.tolist() for batch in validation])
tell(batches=batches)
