"""Trains a probe on embeddings in a Hugging Face dataset, which hands each one over as a list of Python floats."""

import os
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import synthetic
import torch
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader

FIX = {"advice": r"(with|set)_format"}


def generate(data: Path) -> None:
    columns = {"embedding": synthetic.signal(3200, 2048), "topic": synthetic.random.integers(0, 20, 3200)}
    datasets.Dataset.from_dict(columns).save_to_disk(data / "articles")


def collate(rows: list[dict]) -> tuple[torch.Tensor, torch.Tensor]:
    embeddings = torch.stack([torch.as_tensor(row["embedding"]) for row in rows])
    return torch.nn.functional.normalize(embeddings), torch.tensor([row["topic"] for row in rows])


def train(data: Path, fixed: bool) -> None:
    articles = datasets.load_from_disk(data / "articles")
    if fixed:
        articles = articles.with_format("numpy")
    loader = DataLoader(articles, 64, shuffle=True, collate_fn=collate, num_workers=2, persistent_workers=True)
    for _ in epochs(5):
        for batch in loader:
            stand_in_step(batch, milliseconds=5)


if __name__ == "__main__":
    main(generate, train)
