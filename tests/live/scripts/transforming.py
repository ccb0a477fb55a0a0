"""Transforms of three libraries, nested, and with the user's own among them."""

import copy
import hashlib
import multiprocessing
import pickle
import time
import traceback
from importlib.util import find_spec

import numpy as np
import torch
from PIL import Image
from telling import tell
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.transforms import v2

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14

PIXELS = np.arange(16 * 16 * 3, dtype=np.uint8).reshape(16, 16, 3)


class Sleepy:
    def __call__(self, image):
        time.sleep(0.03)
        return image


class Invert(v2.Transform):
    def forward(self, image):
        return 255 - image


def halve(image):
    return image / 2


def refuse(image):
    raise ValueError("not this one")


class Pictures:
    def __init__(self, transform, size=4):
        self.transform, self.size = transform, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.transform(self.load())

    def load(self):
        return Image.fromarray(PIXELS)


class Old(Pictures): ...


class New(Pictures): ...


class Bare(Pictures): ...


class Refusing(Pictures): ...


class Tensors(Pictures):
    def load(self):
        return torch.ones(3, 2, 2)


class Many(Tensors): ...


class Compiled(Tensors): ...


class Albumented(Pictures):
    def __getitem__(self, index):
        return self.transform(image=PIXELS)["image"]


def show(dataset, batch_size=2, workers=1):
    digest = hashlib.sha256()
    for batch in DataLoader(dataset, batch_size, num_workers=workers):
        digest.update(np.asarray(batch).tobytes())
    tell(**{type(dataset).__name__: digest.hexdigest()})


torch.manual_seed(0)
old = v1.Compose([v1.RandomCrop(8), v1.RandomApply([v1.ColorJitter(0.5)], p=1), Sleepy(), v1.ToTensor(), halve])
show(Old(old))
show(New(v2.Compose([v2.PILToTensor(), v2.Compose([v2.RandomHorizontalFlip(), Invert()]), halve])), workers=0)
show(Bare(v1.ToTensor()))
if find_spec("albumentations"):
    import albumentations

    one_of = albumentations.OneOf([albumentations.Blur(p=1)], p=1)
    show(Albumented(albumentations.Compose([albumentations.RandomCrop(8, 8), one_of], seed=0)), workers=0)
if find_spec("monai"):
    import monai

    monai.utils.set_determinism(0)
    inner = monai.transforms.Compose([monai.transforms.RandFlip(0.5), halve])
    show(monai.data.Dataset([PIXELS] * 4, monai.transforms.Compose([monai.transforms.ScaleIntensity(), inner])))
show(Many(v1.Compose([v1.CenterCrop(2)] * 4), size=4000), batch_size=20, workers=0)

try:
    show(Refusing(v1.Compose([v1.ToTensor(), refuse])), workers=0)
except ValueError:
    tell(traceback=traceback.format_exc())

image = torch.ones(3, 4, 4)
sequence = torch.nn.Sequential(v1.CenterCrop(2), v1.Normalize([0.5], [2.0]))
scripted = torch.jit.script(sequence) if hasattr(torch.jit, "script") else sequence  # torch 2.16 has no TorchScript
tell(scripted=scripted(image).sum().item())
if torch.__version__ >= "2.2":
    compiled = torch.compile(v2.Compose([v2.CenterCrop([2, 2]), Invert()]), backend="eager", fullgraph=True)
else:  # traced or not, it compiles neither v2 nor a crop of varying size
    compiled = torch.compile(v1.Compose([v1.CenterCrop(2), Invert()]), backend="eager", fullgraph=True, dynamic=False)
tell(compiled=compiled(image).sum().item())
show(Compiled(compiled), workers=0)
tell(pickled=hashlib.sha256(pickle.dumps(copy.deepcopy(old))).hexdigest(), shown=repr(old.transforms[:2]))
