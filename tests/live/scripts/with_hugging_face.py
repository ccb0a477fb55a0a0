"""Hugging Face's Trainer, Accelerate, and streaming datasets."""

import json
import time
from pathlib import Path

import datasets
import torch
from accelerate import Accelerator
from telling import tell
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, x, labels):
        time.sleep(0.05)
        return {"loss": self.layer(x).sum()}


class Prepared(list): ...


def rows(count):
    return datasets.Dataset.from_dict({"x": [[1.0, 2.0]] * count, "labels": [0] * count, "unused": [0] * count})


def slowly(row):
    time.sleep(0.01)
    return row


arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    num_train_epochs=2,
    eval_strategy="epoch",
    save_strategy="no",
    report_to=[],
    use_cpu=True,
    disable_tqdm=True,
)
Trainer(Model(), arguments, train_dataset=rows(42), eval_dataset=rows(6)).train()

loader = DataLoader(Prepared(range(40)), 4, num_workers=1)  # the user's loader
loader = Accelerator(cpu=True).prepare(loader)
seen = sum(len(batch) for batch in loader)
for step, batch in enumerate(loader):
    seen += len(batch)
    if step == 2:
        break
tell(Prepared=seen)

Path("one.jsonl").write_text("".join(json.dumps({"x": number}) + "\n" for number in range(60)))
stream = datasets.load_dataset("json", data_files="one.jsonl", split="train", streaming=True, cache_dir="cache")
tell(IterableDataset=sum(len(batch["x"]) for batch in DataLoader(stream.map(slowly), 4, num_workers=2)))
