"""Logs what loading costs, every 20 steps. Run it with `looptrace run`; otherwise there is nothing to log."""

import time

from torch.utils.data import DataLoader

import looptrace


class Records:
    def __len__(self) -> int:
        return 480

    def __getitem__(self, index: int) -> int:
        time.sleep(0.002 if index < 240 else 0.008)
        return index


if __name__ == "__main__":
    for step, _batch in enumerate(DataLoader(Records(), 4, num_workers=1), 1):
        time.sleep(0.01)
        if step % 20 == 0:
            # Or wandb.log(numbers), mlflow.log_metrics(numbers, step), or writer.add_scalar for each.
            numbers = looptrace.metrics()
            print(step, {name: round(value, 2) for name, value in numbers.items()})
