"""Classifies papers from their neighbours in a scipy.sparse graph, which it makes undirected again for each batch."""

from pathlib import Path

import numpy as np
import synthetic
from harness import epochs, main, stand_in_step
from scipy import sparse
from torch.utils.data import DataLoader

FIX = {"lines": ["graph = (self.citations + self.citations.T)"]}


def generate(data: Path) -> None:
    citing, cited = synthetic.random.integers(0, 100_000, (2, 1_000_000), np.int32)
    citations = sparse.csr_array((np.ones(len(cited), np.float32), (citing, cited)), shape=(100_000, 100_000))
    sparse.save_npz(data / "citations.npz", citations, compressed=False)
    np.save(data / "features.npy", synthetic.signal(100_000, 64))


class Neighbourhoods:
    def __init__(self, data: Path, fixed: bool) -> None:
        self.citations = sparse.load_npz(data / "citations.npz")
        self.features = np.load(data / "features.npy")
        self.undirected = self.citations + self.citations.T if fixed else None

    def __call__(self, papers: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        graph = self.undirected
        if graph is None:
            graph = (self.citations + self.citations.T).tocsr()
        near = graph[papers]
        far = near @ graph
        return self.features[papers], near @ self.features, far @ self.features


def train(data: Path, fixed: bool) -> None:
    labelled = range(0, 100_000, 3)
    loader = DataLoader(labelled, 256, shuffle=True, collate_fn=Neighbourhoods(data, fixed), num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=12)


if __name__ == "__main__":
    main(generate, train)
