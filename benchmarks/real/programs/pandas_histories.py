"""Recommends from each customer's last purchases, which it finds by searching a whole pandas table."""

from pathlib import Path

import numpy as np
import pandas as pd
import synthetic
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

FIX = {"lines": ['self.orders["customer"] == customer']}


def generate(data: Path) -> None:
    customers = [f"C{number:06}" for number in synthetic.random.integers(0, 3200, 200_000)]
    items, days = synthetic.random.integers(1, 50_000, 200_000), synthetic.random.integers(0, 730, 200_000)
    pd.DataFrame({"customer": customers, "item": items, "day": days}).to_csv(data / "orders.csv", index=False)


class Histories(Dataset):
    def __init__(self, path: Path, fixed: bool) -> None:
        self.orders = pd.read_csv(path).sort_values("day")
        self.customers = self.orders["customer"].unique().tolist()
        self.rows = self.orders.groupby("customer").indices if fixed else None

    def __len__(self) -> int:
        return len(self.customers)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        customer = self.customers[index]
        if self.rows:
            orders = self.orders.take(self.rows[customer])
        else:
            orders = self.orders[self.orders["customer"] == customer]
        items = orders["item"].to_numpy()[-51:]
        return np.pad(items[:-1], (51 - len(items), 0)), items[-1]


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Histories(data / "orders.csv", fixed), batch_size=32, shuffle=True, num_workers=2)
    for _ in epochs(1):
        for batch in loader:
            stand_in_step(batch, milliseconds=12)


if __name__ == "__main__":
    main(generate, train)
