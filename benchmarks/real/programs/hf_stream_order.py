"""Streams web pages with Hugging Face datasets, tokenises them all, and then keeps the one in five that is German."""

import json
import os
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", TOKENIZERS_PARALLELISM="false")

import datasets
import synthetic
import tokenizers
import torch
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerFast

# Tokenising once before training would gain nothing, since there is one epoch.
FIX = {
    "advice": r"\b(move|put|apply|run|call)\b[^;]{0,60}filter.{0,80}\b(before|ahead of|first)|\bfilter (first|before)"
}


def generate(data: Path) -> None:
    pages = synthetic.texts(4800, words=400)
    for shard in range(4):
        rows = [{"text": text, "language": "en" if n % 5 else "de"} for n, text in enumerate(pages[shard::4])]
        (data / f"pages-{shard}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(pages[:200], vocab_size=2000, show_progress=False)
    tokenizer.save(str(data / "tokenizer.json"))


def is_german(page: dict) -> bool:
    return page["language"] == "de"


def collate(pages: list[dict]) -> torch.Tensor:
    return torch.tensor([page["input_ids"] for page in pages])


def train(data: Path, fixed: bool) -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(data / "tokenizer.json"), pad_token="[PAD]")

    def tokenize(page: dict) -> dict:
        return tokenizer(page["text"], truncation=True, padding="max_length", max_length=512)

    shards = sorted(map(str, data.glob("*.jsonl")))
    pages = datasets.IterableDataset.from_json(shards, cache_dir=str(data / "cache"))
    if fixed:
        pages = pages.filter(is_german)
    pages = pages.map(tokenize)
    if not fixed:
        pages = pages.filter(is_german)
    loader = DataLoader(pages, batch_size=16, collate_fn=collate, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=15)


if __name__ == "__main__":
    main(generate, train)
