"""Classifies a few shapes from points on their surfaces, and has trimesh parse each OBJ file again in every epoch."""

from pathlib import Path

import numpy as np
import synthetic
import trimesh
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {
    "lines": ["mesh = trimesh.load_mesh(self.files[index])"],
    "advice": r"\bcache|(parse|convert|do|save|load|read)\b.{0,50}\bonce\b",
}


def generate(data: Path) -> None:
    for number in range(32):
        mesh = trimesh.creation.icosphere(subdivisions=4)
        mesh.vertices *= 1 + synthetic.signal(len(mesh.vertices), 3) / 10
        mesh.export(data / f"{number}.obj")


class Shapes(Dataset):
    def __init__(self, folder: Path, fixed: bool) -> None:
        self.files = sorted(folder.glob("*.obj"))
        self.meshes = list(map(trimesh.load_mesh, self.files)) if fixed else None

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        mesh = self.meshes and self.meshes[index]
        if mesh is None:
            mesh = trimesh.load_mesh(self.files[index])
        return mesh.sample(1024).astype(np.float32), index % 4


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Shapes(data, fixed), batch_size=4, shuffle=True, num_workers=2, persistent_workers=True)
    for _ in epochs(14):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
