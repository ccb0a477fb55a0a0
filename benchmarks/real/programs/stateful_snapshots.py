"""Pretrains on a resumable stream of documents. Its state holds its shuffle buffer, which is copied at every step."""

import copy
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from harness import epochs, main, stand_in_step
from torch.utils.data import IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

FIX = {"advice": r"snapshot_every_n_steps"}
BUFFER = 500


def generate(data: Path) -> None:
    draw = random.Random(0)
    for shard in range(2):
        documents = ([draw.randrange(50_000) for _ in range(256)] for _ in range(1300))
        (data / f"{shard}.jsonl").write_text("".join(json.dumps({"tokens": each}) + "\n" for each in documents))


class Documents(IterableDataset):
    def __init__(self, data: Path) -> None:
        self.data, self.lines_read, self.buffer = data, 0, []

    def __iter__(self) -> Iterator[torch.Tensor]:
        with (self.data / f"{get_worker_info().id}.jsonl").open() as lines:
            for line in lines:
                self.lines_read += 1
                self.buffer.append(json.loads(line)["tokens"])
                if len(self.buffer) > BUFFER:
                    yield torch.tensor(self.buffer.pop(random.randrange(BUFFER)))

    def state_dict(self) -> dict[str, Any]:
        return {"lines_read": self.lines_read, "buffer": copy.deepcopy(self.buffer)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lines_read, self.buffer = state["lines_read"], state["buffer"]


def train(data: Path, fixed: bool) -> None:
    options = {"snapshot_every_n_steps": 100} if fixed else {}
    loader = StatefulDataLoader(Documents(data), batch_size=8, num_workers=2, **options)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=12)


if __name__ == "__main__":
    main(generate, train)
