"""A worker retries one sample for ever."""

from torch.utils.data import DataLoader


class Retries:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        while index == 10:
            sum(range(100_000))
        return index


list(DataLoader(Retries(), num_workers=1, timeout=4, multiprocessing_context="fork"))
