"""Pictures, under torchvision, OpenCV and albumentations. Each program imports its own libraries."""

import functools
import gc
import os
import random
from pathlib import Path
from typing import Any

from catalogue import Build, program

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@program(
    {
        "nothing": None,
        "two persistent workers": None,
        "draft": "JPEG decoding in PIL",
        "files shrunk once": "JPEG decoding in PIL",
        "decoded by OpenCV": None,
        "decoded images cached": None,
        "decoded images cached on disk": None,
        "normalised in collate_fn": None,
        "shuffled by its own generator": None,
    },
    [
        "red and blue swapped",
        "not normalised",
        "another mean",
        "labels shifted",
        "one label wrong",
        "flip cached",
        "flip cached on disk by OpenCV",
        "flip dropped",
        "transposed",
        "moved by a pixel",
        "nearest neighbour",
        "draft far too small",
        "float16",
        "shuffle lost",
        "drop_last",
        "drawn with replacement",
        "normalised in place in the cache",
    ],
)
def image_folder(folder: Path) -> Build:
    import cv2
    import numpy as np
    import torch
    from material import opened, photos_in
    from PIL import Image
    from torch.utils.data import DataLoader, RandomSampler, default_collate
    from torchvision import transforms as T
    from torchvision.datasets import ImageFolder

    for path in photos_in(folder / "large"):
        (small := folder / "small" / path.parent.name).mkdir(parents=True, exist_ok=True)
        opened(path).resize((256, 192), Image.LANCZOS).save(small / path.name, quality=95)

    def from_disk(path: str) -> Image.Image:
        if not os.path.exists(cached := f"{path}.npy"):
            np.save(cached, np.asarray(opened(path)))
        return Image.fromarray(np.load(cached))

    def flipped_on_disk(path: str) -> Image.Image:
        if not os.path.exists(cached := str(folder / f"{Path(path).stem}.bmp")):
            cv2.imwrite(cached, np.asarray(T.RandomHorizontalFlip()(opened(path))))
        return Image.fromarray(cv2.imread(cached))

    def build(edit: str) -> DataLoader:
        load = {
            "draft": lambda path: opened(path, 96),
            "draft far too small": lambda path: opened(path, 32),
            "decoded by OpenCV": lambda path: Image.fromarray(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)),
            "red and blue swapped": lambda path: Image.fromarray(cv2.imread(path)),
            "decoded images cached": functools.cache(opened),
            "decoded images cached on disk": from_disk,
            "flip cached on disk by OpenCV": flipped_on_disk,
        }.get(edit, opened)
        interpolation = T.InterpolationMode.NEAREST if edit == "nearest neighbour" else T.InterpolationMode.BILINEAR
        normalise = T.Normalize((0.5, 0.456, 0.406) if edit == "another mean" else MEAN, STD)
        steps = [T.Resize((96, 96), interpolation)]
        steps += [] if edit in ("flip dropped", "flip cached on disk by OpenCV") else [T.RandomHorizontalFlip()]
        steps += [T.ToTensor()] + [normalise] * (not edit.startswith(("not norm", "normalised in")))
        last = {
            "transposed": lambda x: x.transpose(1, 2),
            "float16": torch.Tensor.half,
            "moved by a pixel": lambda x: x.roll(1, 1),
        }
        relabel = {"labels shifted": lambda label: (label + 1) % 4}.get(edit)
        root = folder / ("small" if edit == "files shrunk once" else "large")
        dataset: Any = ImageFolder(root, T.Compose([*steps, last.get(edit, torch.nn.Identity())]), relabel, load)
        if edit == "one label wrong":
            dataset.samples[13] = dataset.samples[13][0], 0
        if edit in ("flip cached", "normalised in place in the cache"):
            from material import Samples

            cached, in_place = functools.cache(dataset.__getitem__), T.Normalize(MEAN, STD, inplace=True)
            dataset = Samples(
                len(dataset), cached if edit == "flip cached" else lambda n: (in_place(cached(n)[0]), cached(n)[1])
            )

        def normalise_batch(samples: list[Any]) -> Any:
            images, labels = default_collate(samples)
            return (images - torch.tensor(MEAN)[:, None, None]) * (1 / torch.tensor(STD))[:, None, None], labels

        options = {
            "two persistent workers": {"num_workers": 2, "persistent_workers": True},
            "normalised in collate_fn": {"collate_fn": normalise_batch},
            "shuffled by its own generator": {"generator": torch.Generator()},
            "shuffle lost": {"shuffle": False},
            "drop_last": {"drop_last": True},
            "drawn with replacement": {"shuffle": False, "sampler": RandomSampler(dataset, replacement=True)},
        }
        return DataLoader(dataset, **{"batch_size": 5, "shuffle": True, **options.get(edit, {})})

    return build


@program(
    {"draft": "JPEG decoding in PIL", "two workers": None, "decoded images cached": None},
    [
        "crop cached",
        "larger crops",
        "weaker jitter",
        "jitter dropped",
        "erasing never happens",
        "workers seeded alike in every epoch",
        "draft, and red and blue swapped",
        "draft, and transposed",
        "draft, and flip dropped",
        "draft, and larger crops",
        "draft, and another mean",
        "draft, and weaker jitter",
    ],
)
def random_crops(folder: Path) -> Build:
    import torch
    from material import loader_of, opened, photos_in
    from torchvision.transforms import v2

    paths = photos_in(folder)

    def build(edit: str) -> Any:
        crop = v2.RandomResizedCrop(64, scale=(0.3 if "larger crops" in edit else 0.2, 1))
        jitter = 0.25 if "weaker jitter" in edit else 0.4
        steps = [v2.RandomHorizontalFlip()] * ("flip dropped" not in edit)
        steps += [v2.ColorJitter(jitter)] * (edit != "jitter dropped")
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        steps += [v2.Normalize((0.5, 0.5, 0.5) if "another mean" in edit else MEAN, STD)]
        rest = v2.Compose([*steps, v2.RandomErasing(0 if edit == "erasing never happens" else 0.1, (0.02, 0.05))])
        read = functools.cache(opened) if edit == "decoded images cached" else opened

        def cropped(index: int) -> Any:
            return crop(read(paths[index], 128 if edit.startswith("draft") else None))

        get = functools.cache(cropped) if edit == "crop cached" else cropped

        def load(index: int) -> Any:
            image = rest(get(index))
            image = image.flip(0) if "swapped" in edit else image.transpose(1, 2) if "transposed" in edit else image
            return {"image": image, "label": index % 4}

        if "seeded alike" in edit:
            return loader_of(len(paths), load, num_workers=1, worker_init_fn=torch.manual_seed)
        return loader_of(len(paths), load, num_workers=2 * (edit == "two workers"))

    return build


@program(
    {"decoded at half the size": "JPEG decoding in OpenCV", "two workers": None},
    ["mask grown by a pixel", "mask interpolated", "another ignore label", "mask not flipped", "padded by reflection"],
)
def segmentation(folder: Path) -> Build:
    import albumentations as A
    import cv2
    import numpy as np
    from material import loader_of, photo, photos_in

    cv2.setNumThreads(0)
    paths = photos_in(folder, 16)
    masks = [cv2.blur(photo(number), (25, 25))[..., 0] // 64 for number in range(len(paths))]

    def build(edit: str) -> Any:
        border = cv2.BORDER_REFLECT if edit == "padded by reflection" else cv2.BORDER_CONSTANT
        ignore = 0 if edit == "another ignore label" else 255
        augment = A.Compose(
            [A.PadIfNeeded(98, 130, border_mode=border, fill_mask=ignore), A.RandomCrop(96, 96), A.HorizontalFlip()]
        )

        def load(index: int) -> Any:
            flag = cv2.IMREAD_REDUCED_COLOR_2 if edit == "decoded at half the size" else cv2.IMREAD_COLOR
            image = cv2.resize(cv2.imread(str(paths[index]), flag), (128, 96), interpolation=cv2.INTER_AREA)
            mask = cv2.dilate(masks[index], np.ones((2, 2))) if edit == "mask grown by a pixel" else masks[index]
            mask = cv2.resize(mask, (128, 96), interpolation=int(edit == "mask interpolated"))
            result = augment(image=image, mask=mask)
            return result["image"], (augment(image=image, mask=mask) if edit == "mask not flipped" else result)["mask"]

        return loader_of(len(paths), load, num_workers=2 * (edit == "two workers"))

    return build


@program(
    {
        "PIL's draft": "JPEG decoding in torchvision",
        "no gc.collect()": "gc.collect()",
        "rarer collections": "garbage collection",
    }
)
def torchvision_decoder(folder: Path) -> Build:
    from material import loader_of, opened, photos_in
    from torchvision.io import decode_image
    from torchvision.transforms.v2.functional import pil_to_tensor, resize

    paths = photos_in(folder, 8)

    def build(edit: str) -> Any:
        if edit == "rarer collections":
            gc.set_threshold(100_000)

        def load(index: int) -> Any:
            image = pil_to_tensor(opened(paths[index], 64)) if edit == "PIL's draft" else decode_image(paths[index])
            if edit != "no gc.collect()":
                gc.collect(0)
            return resize(image, [64, 64])

        return loader_of(len(paths), load)

    return build


@program(
    {"noise vectorised with NumPy": None, "sums vectorised": None},
    [
        "noise vectorised, and stronger",
        "noise vectorised, one value a row",
        "noise dropped",
        "noise seeded by the index",
    ],
)
def noisy_signals(folder: Path) -> Build:
    import numpy as np
    from material import loader_of

    signals = np.random.default_rng(0).normal(size=(32, 256)).astype(np.float32)

    def build(edit: str) -> Any:
        def load(index: int) -> Any:
            row = signals[index]
            energy = np.square(row).sum() if edit == "sums vectorised" else sum(value * value for value in row)
            source = random.Random(index) if edit == "noise seeded by the index" else random
            if edit.startswith("noise vectorised"):
                noise = np.random.normal(0, 0.12 if "stronger" in edit else 0.1, 1 if "a row" in edit else len(row))
            else:
                noise = np.array([source.gauss(0, 0.1) for _ in row]) * (edit != "noise dropped")
            return (row + noise).astype(np.float32), energy

        return loader_of(len(signals), load)

    return build


@program({"flipped with NumPy": None}, ["flipped with NumPy, and seldom", "flipped with NumPy, upside down"])
def flips(folder: Path) -> Build:
    import numpy as np
    import torch
    from material import loader_of, photo
    from torchvision.transforms import RandomHorizontalFlip

    pictures = np.stack([photo(number, 32, 32) for number in range(16)]).transpose(0, 3, 1, 2)

    def build(edit: str) -> Any:
        def load(index: int) -> Any:
            if not edit.startswith("flipped"):
                return RandomHorizontalFlip()(torch.from_numpy(pictures[index]))
            is_flipped = np.random.rand() < (0.25 if "seldom" in edit else 0.5)
            return (np.flip(pictures[index], 1 if "upside" in edit else 2) if is_flipped else pictures[index]).copy()

        return loader_of(len(pictures), load)

    return build
