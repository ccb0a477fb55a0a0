"""One sample in twenty takes a slow branch, in a function whose name is markup."""

import time

from torch.utils.data import DataLoader


def ordinary():
    time.sleep(0.01)


def rare():
    time.sleep(0.7)


names = ("co_name", "co_qualname") if hasattr(rare.__code__, "co_qualname") else ("co_name",)
rare.__code__ = rare.__code__.replace(**dict.fromkeys(names, "<img src=x onerror=console.error(1)>"))


class Data:
    def __len__(self):
        return 60

    def __getitem__(self, index):
        return (rare if index % 20 == 19 else ordinary)() or index


for _ in DataLoader(Data(), batch_size=2):
    time.sleep(0.02)
