"""Predicts solubility from SMILES strings, which RDKit turns into graphs in the training process itself."""

from pathlib import Path

import numpy as np
import synthetic
from harness import epochs, main, stand_in_step
from rdkit import Chem
from rdkit.Chem import Crippen, rdFingerprintGenerator
from torch.utils.data import DataLoader, Dataset

FIX = {"settings": {"num_workers": 2}}
ATOMS = 64


def generate(data: Path) -> None:
    groups = ["CC", "C(=O)N", "c1ccc(cc1)", "C(C)O", "C1CCN(CC1)", "c1ccc(nc1)", "C(F)(F)", "CS(=O)(=O)"]
    (data / "molecules.smi").write_text("\n".join("".join(row) for row in synthetic.random.choice(groups, (3520, 7))))


class Molecules(Dataset):
    def __init__(self, path: Path) -> None:
        self.smiles = path.read_text().splitlines()
        self.morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=1024)

    def __len__(self) -> int:
        return len(self.smiles)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        molecule = Chem.MolFromSmiles(self.smiles[index])
        count = molecule.GetNumAtoms()
        atoms, distances = np.zeros((ATOMS, 3), np.float32), np.zeros((ATOMS, ATOMS), np.uint8)
        atoms[:count] = [(atom.GetAtomicNum(), atom.GetDegree(), atom.IsInRing()) for atom in molecule.GetAtoms()]
        distances[:count, :count] = Chem.GetDistanceMatrix(molecule)
        return atoms, distances, self.morgan.GetFingerprintAsNumPy(molecule), Crippen.MolLogP(molecule)


def train(data: Path, fixed: bool) -> None:
    workers = 2 if fixed else 0
    loader = DataLoader(Molecules(data / "molecules.smi"), batch_size=32, shuffle=True, num_workers=workers)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=12)


if __name__ == "__main__":
    main(generate, train)
