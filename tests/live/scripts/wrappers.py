"""What people put around a DataLoader or DALI."""

import time
import warnings

import numpy as np
import torch
from monai.data import ThreadDataLoader
from nvidia.dali import fn, pipeline_def
from nvidia.dali.experimental import dynamic
from nvidia.dali.plugin.pytorch.experimental import proxy
from pictures import write_jpegs
from PIL import Image
from telling import tell
from timm.data import create_loader
from torch.utils.data import ConcatDataset, DataLoader, StackDataset


class Slow:
    transform = None

    def __len__(self):
        return 96

    def __getitem__(self, index):
        time.sleep(0.005)
        return index


class Photos(Slow):
    def __getitem__(self, index):
        return self.transform(Image.new("RGB", (16, 16), (super().__getitem__(index), 0, 0))), index


class Served(Slow):
    def __getitem__(self, index):
        return self.transform(np.full((8, 8, 3), super().__getitem__(index), np.uint8))


@pipeline_def(batch_size=4, num_threads=1, device_id=None)
def flipping():
    return fn.flip(fn.external_source(name="images", layout="HWC"))


def sums(batches):
    return [(time.sleep(0.002), torch.as_tensor(batch).sum().item())[1] for batch in batches]


warnings.simplefilter("ignore")
torch.manual_seed(0)
tell(monai=sums(ThreadDataLoader(Slow(), batch_size=4, num_workers=2, use_thread_workers=True)))
options = {"num_workers": 2, "use_multi_epochs_loader": True, "device": torch.device("cpu"), "no_aug": True}
training = create_loader(Photos(), (3, 8, 8), 4, is_training=True, **options)
validation = create_loader(Photos(), (3, 8, 8), 8, is_training=False, **options)
tell(timm=[sums(labels for _, labels in loader) for _ in range(2) for loader in (training, validation)])
tell(joined=sums(DataLoader(ConcatDataset([Slow(), range(4)]), 10)))
tell(stacked=sums(first for first, _ in DataLoader(StackDataset(Slow(), range(96)), 48)))
with proxy.DALIServer(flipping()) as server:
    (served := Served()).transform = server.proxy
    tell(proxy=sums(proxy.DataLoader(server, served, batch_size=4, num_workers=1)))
write_jpegs(12)
reader = dynamic.readers.File(file_root="pictures")
tell(dynamic=[labels.batch_size for _ in range(2) for _, labels in reader.next_epoch(batch_size=4)])
