"""Datasets that are a library's own."""

import os
from pathlib import Path
from typing import Any

from catalogue import Build, program


@program(
    {"CacheDataset": "MONAI's repeated transforms", "PersistentDataset": "MONAI's repeated transforms"},
    ["all of it cached", "another spacing"],
)
def monai_scans(folder: Path) -> Build:
    import numpy as np
    from monai import data, transforms

    for index in range(6):
        np.save(folder / f"{index}.npy", np.random.default_rng(index).random((1, 20, 20, 12), np.float32))

    def build(edit: str) -> Any:
        scans = [{"x": folder / f"{index}.npy", "y": index % 2} for index in range(6)]
        steps = [transforms.LoadImaged("x"), transforms.Spacingd("x", (0.88 if "spacing" in edit else 0.9,) * 3)]
        compose = transforms.Compose(
            [*steps, transforms.RandSpatialCropd("x", (16, 16, 8)), transforms.RandFlipd("x", 0.5)]
        )
        make = {
            "CacheDataset": lambda: data.CacheDataset(scans, compose, progress=False),
            "PersistentDataset": lambda: data.PersistentDataset(scans, compose, folder / "cache"),
            "all of it cached": lambda: data.Dataset([compose(scan) for scan in scans]),
        }
        return data.DataLoader(make.get(edit, lambda: data.Dataset(scans, compose))(), batch_size=2, shuffle=True)

    return build


def _yolo(folder: Path, augment: bool) -> Build:
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder), YOLO_VERBOSE="false")
    from material import jpeg, photo
    from torch.utils.data import DataLoader
    from ultralytics.data import YOLODataset

    for name in ("images", "labels"):
        (folder / name).mkdir()
    for index in range(12):
        (folder / "images" / f"{index}.jpg").write_bytes(jpeg(photo(index, 256, 192)))
        (folder / "labels" / f"{index}.txt").write_text(f"{index % 2} {0.3 + index / 40} 0.5 0.4 0.4\n")

    def build(edit: str) -> Any:
        options = {
            "cache": "ram" if "ram" in edit else "disk" if "disk" in edit else False,
            "single_cls": "one class" in edit,
        }
        names = {"names": {0: "a", 1: "b"}}
        dataset = YOLODataset(
            img_path=folder / "images", data=names, imgsz=64, batch_size=4, augment=augment, **options
        )
        return DataLoader(dataset, 4, shuffle=True, collate_fn=dataset.collate_fn)

    return build


@program({"cache=ram": "Ultralytics' images", "cache=disk": "Ultralytics' images"}, ["one class"])
def yolo_with_mosaic(folder: Path) -> Build:
    return _yolo(folder, augment=True)


@program({"cache=ram": "Ultralytics' images"}, ["one class"])
def yolo_validation(folder: Path) -> Build:
    return _yolo(folder, augment=False)


@program({"pre_transform": "a graph's repeated transform"}, ["random jitter in pre_transform too"])
def graphs(folder: Path) -> Build:
    import torch
    from torch_geometric import transforms
    from torch_geometric.data import Data, InMemoryDataset
    from torch_geometric.loader import DataLoader

    class Rings(InMemoryDataset):
        processed_file_names = ("rings.pt",)

        def process(self) -> None:
            rings = (torch.arange(size) for size in range(5, 17))
            made = [Data(pos=torch.stack([x, -x], 1).float(), edge_index=torch.stack([x, x.roll(1)])) for x in rings]
            self.save(list(map(self.pre_transform or Data.clone, made)), self.processed_paths[0])

    def build(edit: str) -> Any:
        steps = [transforms.AddRandomWalkPE(8), transforms.RandomJitter(0.1)]
        ahead = {"original": 0, "pre_transform": 1}.get(edit, 2)
        dataset = Rings(
            str(folder / edit), transforms.Compose(steps[ahead:]), transforms.Compose(steps[:ahead]), log=False
        )
        dataset.load(dataset.processed_paths[0])
        return DataLoader(dataset, 4, shuffle=True)

    return build


@program(
    {"select_columns": "columns decoded and dropped", "decode=False and draft": "JPEG decoding in datasets"},
    ["actions a step late"],
)
def hugging_face_rows(folder: Path) -> Build:
    import datasets
    import numpy as np
    from material import jpeg, loader_of, opened, photo

    pictures = [{"bytes": jpeg(photo(number, 256, 192)), "path": None} for number in range(12)]
    rows = datasets.Dataset.from_dict({"image": pictures, "action": np.sin(np.arange(12.0))}).cast_column(
        "image", datasets.Image()
    )

    def build(edit: str) -> Any:
        actions = rows.select_columns("action") if edit == "select_columns" else rows
        encoded = rows.cast_column("image", datasets.Image(decode=False))

        def load(index: int) -> Any:
            image = opened(encoded[index]["image"]["bytes"], 48) if "draft" in edit else rows[index]["image"]
            start = index + (edit == "actions a step late")
            return np.array(image.resize((48, 48))), np.array(actions[start : start + 2]["action"])

        return loader_of(9, load)

    return build


@program({"written smaller": "JPEG decoding in litdata", "two workers": None}, ["a chunk left out"])
def litdata_chunks(folder: Path) -> Build:
    import torch
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache
    from material import photo
    from PIL import Image

    for name, width, count in (("large", 512, 16), ("small", 192, 16), ("short", 512, 12)):
        cache = Cache(str(folder / name), chunk_size=4)  # what `optimize` writes with, less its processes
        for index in range(count):
            path = folder / f"{name}{index}.jpg"
            Image.fromarray(photo(index)).resize((width, width * 3 // 4), Image.LANCZOS).save(path, quality=95)
            cache[index] = {"image": Image.open(path), "label": index % 4}
        cache.done()
        cache.merge()

    def resized(sample: Any) -> Any:
        image = torch.nn.functional.interpolate(sample["image"][None], (48, 48), mode="bilinear", antialias=True)
        return image[0], sample["label"]

    def build(edit: str) -> Any:
        name = {"written smaller": "small", "a chunk left out": "short"}.get(edit, "large")
        dataset = StreamingDataset(str(folder / name), transform=resized)
        return StreamingDataLoader(dataset, batch_size=4, num_workers=2 * (edit == "two workers"))

    return build


@program(
    {"more threads and a deeper queue": None, "decoded by the experimental decoder": None},
    ["BGR", "flip dropped", "shuffle lost", "half of the shards"],
)
def dali_reader(folder: Path) -> Build:
    from material import photos_in
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    photos_in(folder, 16)

    def build(edit: str) -> Any:
        more = {"num_threads": 2, "prefetch_queue_depth": 3} if edit.startswith("more") else {"num_threads": 1}

        @pipeline_def(batch_size=4, device_id=None, **more)
        def pipeline() -> Any:
            shards = 2 if "shards" in edit else 1
            files, labels = fn.readers.file(
                file_root=folder, random_shuffle=edit != "shuffle lost", num_shards=shards, name="files"
            )
            decode = fn.experimental.decoders.image if "experimental" in edit else fn.decoders.image
            images = fn.random_resized_crop(
                decode(files, output_type=types.BGR if edit == "BGR" else types.RGB), size=48
            )
            return images if edit == "flip dropped" else fn.flip(images, horizontal=fn.random.coin_flip()), labels

        return DALIGenericIterator(pipeline(), ["image", "label"], reader_name="files", auto_reset=True)

    return build


@program({"a parallel source": None}, ["labels shifted"])
def dali_source(folder: Path) -> Build:
    import numpy as np
    from material import photos_in
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    paths = photos_in(folder, 16)

    def build(edit: str) -> Any:
        def source(info: Any) -> Any:
            if (index := info.idx_in_epoch) >= len(paths):
                raise StopIteration
            return np.fromfile(paths[index], np.uint8), np.array([(index + (edit == "labels shifted")) // 4])

        @pipeline_def(batch_size=4, num_threads=1, device_id=None, py_num_workers=2)
        def pipeline() -> Any:
            files, labels = fn.external_source(source, 2, batch=False, parallel=edit == "a parallel source")
            return fn.resize(fn.decoders.image(files), size=(48, 48)), labels

        return DALIGenericIterator(pipeline(), ["image", "label"], auto_reset=True)

    return build


@program({"fewer snapshots": "a state saved at every step"}, ["every worker reads all"])
def resumable_stream(folder: Path) -> Build:
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Documents(torch.utils.data.IterableDataset):
        def __init__(self, is_sharded: bool) -> None:
            self.is_sharded, self.read = is_sharded, 0

        def __iter__(self) -> Any:
            worker = torch.utils.data.get_worker_info()
            first, step = (worker.id, worker.num_workers) if worker and self.is_sharded else (0, 1)
            for self.read in range(first, 32, step):
                yield torch.arange(16) + self.read

        def state_dict(self) -> dict[str, int]:
            return {"read": self.read}

        def load_state_dict(self, state: dict[str, int]) -> None:
            self.read = state["read"]

    def build(edit: str) -> Any:
        dataset, steps = Documents(edit != "every worker reads all"), 100 if edit == "fewer snapshots" else 1
        return StatefulDataLoader(dataset, batch_size=4, num_workers=2, snapshot_every_n_steps=steps)

    return build
