"""Sample 5 is slow, but it loads during a step. The loop then waits for its batch to be collated."""

import time

from torch.utils.data import DataLoader


class Numbers:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        time.sleep(0.1 if index == 5 else 0.001)
        return index


def collate(samples):
    time.sleep(1.5 * (5 in samples))
    return samples


for batch in DataLoader(Numbers(), batch_size=4, num_workers=1, collate_fn=collate):
    time.sleep(0.5 * (0 in batch))
