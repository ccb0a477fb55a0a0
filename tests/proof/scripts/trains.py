"""A seeded job whose dataset has every kind of state. It prints a hash of all that it trained on."""

import hashlib
import json
import os
import random
import sys
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, random_split

SECRET, NUMBER = "patient Zorblax", 918273.5


class Stateful:
    def __init__(self):
        with open("bytes", "wb") as file:
            file.write(bytes(range(256)) * 4)
        self.file, self.rng = open("bytes", "rb", buffering=0), np.random.default_rng(0)  # noqa: SIM115
        self.loads = torch.zeros(1).share_memory_()

    def __len__(self):
        return 24

    def __getitem__(self, index):
        print("loading", index)
        self.loads += 1
        time.sleep(0.002)
        if not os.path.exists(path := f"cached-{index}.pt"):
            torch.save(torch.rand(2), path)
        noise = [random.random(), np.random.rand(), self.rng.random(), self.file.read(1)[0], self.loads.item()]
        label = index % 3 + ("shifted" in sys.argv and index > 6)
        return {"x": torch.tensor(noise), "cached": torch.load(path), "y": label, "text": SECRET, "z": NUMBER}


class Validation:
    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.004)
        return torch.full((3,), float(index)).to("cpu"), os.getpid()


random.seed(0), np.random.seed(0), torch.manual_seed(0)
loader, seen = DataLoader(Stateful(), 4, shuffle=True), hashlib.sha256()
torch.seed()
validation = DataLoader(random_split(Validation(), [8, 392])[0], 4)
torch.manual_seed(0)
for number, batch in enumerate(loader):
    seen.update(repr(batch).encode())
    if number == 2:
        list(validation)
print(json.dumps({"seen": seen.hexdigest(), "next": [random.random(), np.random.rand(), torch.rand(1).item()]}))
