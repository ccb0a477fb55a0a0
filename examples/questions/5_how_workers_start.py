"""In what order do workers start, and does each get its own copy of the dataset?

looptrace run examples/questions/5_how_workers_start.py [fork|spawn|forkserver]
"""

import sys
import time

import numpy as np
from torch.utils.data import DataLoader, Dataset


class Table(Dataset):
    def __init__(self) -> None:
        self.rows = np.ones((400, 10_000), np.float32)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> np.ndarray:
        time.sleep(0.002)
        return self.rows[index]


def connect(worker_id: int) -> None:
    time.sleep(0.2 - 0.1 * worker_id)


if __name__ == "__main__":
    start_method = sys.argv[1] if len(sys.argv) > 1 else "spawn"
    loader = DataLoader(Table(), 8, num_workers=2, worker_init_fn=connect, multiprocessing_context=start_method)
    for _epoch in range(2):
        for _batch in loader:
            time.sleep(0.005)
