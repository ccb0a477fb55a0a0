"""Predicts friendships in a NetworkX graph, and ranks every person in it again for each pair's features."""

from pathlib import Path

import networkx as nx
import numpy as np
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {"lines": ["ranks = nx.pagerank(self.graph)"]}


def generate(data: Path) -> None:
    nx.write_edgelist(nx.powerlaw_cluster_graph(1000, 4, 0.3, seed=0), data / "friends.txt", data=False)


class Pairs(Dataset):
    def __init__(self, path: Path, fixed: bool) -> None:
        self.graph = graph = nx.read_edgelist(path, nodetype=int)
        self.pairs = list(graph.edges)[::6]
        self.ranks = nx.pagerank(graph) if fixed else None

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[np.ndarray, bool]:
        person, other = self.pairs[index]
        if np.random.random() < 0.5:
            other = np.random.randint(len(self.graph))
        ranks = self.ranks
        if ranks is None:
            ranks = nx.pagerank(self.graph)
        shared = len(nx.common_neighbors(self.graph, person, other))
        features = [ranks[person], ranks[other], shared, nx.clustering(self.graph, other)]
        return np.array(features, np.float32), self.graph.has_edge(person, other)


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Pairs(data / "friends.txt", fixed), batch_size=8, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=14)


if __name__ == "__main__":
    main(generate, train)
