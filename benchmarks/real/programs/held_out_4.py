"""Learns from protein sequences, and has Biopython parse a FASTA file from its start to find each one."""

from pathlib import Path

import numpy as np
import synthetic
from Bio import SeqIO
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {"lines": ["record = next(each for each in SeqIO.parse("]}
COUNT = 3200


def generate(data: Path) -> None:
    chains = ("".join(row) for row in synthetic.random.choice(list("ACDEFGHIKLMNPQRSTVWY"), (COUNT, 240)))
    (data / "proteins.fasta").write_text("".join(f">P{number}\n{chain}\n" for number, chain in enumerate(chains)))


class Proteins(Dataset):
    def __init__(self, path: Path, fixed: bool) -> None:
        self.path = path
        self.records = SeqIO.to_dict(SeqIO.parse(path, "fasta")) if fixed else None

    def __len__(self) -> int:
        return COUNT // 2

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        name = f"P{2 * index}"
        if self.records:
            record = self.records[name]
        else:
            record = next(each for each in SeqIO.parse(self.path, "fasta") if each.id == name)
        residues = np.frombuffer(bytes(record.seq), np.uint8).astype(np.int64)
        return np.where(np.random.random(len(residues)) < 0.15, 0, residues), residues


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Proteins(data / "proteins.fasta", fixed), batch_size=16, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=12)


if __name__ == "__main__":
    main(generate, train)
