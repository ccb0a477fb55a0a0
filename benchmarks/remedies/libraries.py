"""Cases whose remedy is a library's own option. Each imports its library, since some of them take seconds."""

import copy
import functools
import io
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from cases import SAMPLES, Loads, case, counted, picture, random, tiles
from PIL import Image


def jpeg(width: int, height: int) -> bytes:
    Image.fromarray(picture(width, height)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def drafted(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", (224, 224))
    return image.convert("RGB")


@case("MONAI's repeated transforms", "`Spacingd` on 96x96x64, then a random crop")
def monai_cache(folder: Path) -> Loads:
    from monai import data, transforms

    np.save(path := folder / "0.npy", random.random((1, 96, 96, 64), np.float32))
    steps = [transforms.LoadImaged("x"), transforms.Spacingd("x", (0.9, 0.9, 0.9))]
    steps += [transforms.RandSpatialCropd("x", (64, 64, 48)), transforms.RandGaussianSmoothd("x", prob=1)]
    plain = data.Dataset([{"x": path}] * 4, transforms.Compose(steps))
    cached = data.CacheDataset(plain.data, plain.transform, progress=False)

    def load(index: int, scans: Any = plain) -> Any:
        return scans[index % 4]  # costly

    yield load, lambda index: load(index, cached)


@case("Ultralytics' images", "2 megapixels, at `imgsz=320` with mosaic")
def ultralytics_cache(folder: Path) -> Loads:
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder), YOLO_VERBOSE="false")
    from ultralytics.data import YOLODataset

    photo = jpeg(1600, 1200)
    for name, content in (("images/{}.jpg", photo), ("labels/{}.txt", b"0 0.5 0.5 0.4 0.4\n")):
        (folder / name).parent.mkdir()
        for index in range(64):
            (folder / name.format(index)).write_bytes(content)
    options = {"img_path": folder / "images", "data": {"names": {0: "a"}}, "imgsz": 320, "batch_size": 1}
    plain, cached = YOLODataset(**options), YOLODataset(**options, cache="ram")

    def load(index: int, images: Any = plain) -> Any:
        return images[index % 64]  # costly

    yield load, lambda index: load(index, cached)


@case("a graph's repeated transform", "PyTorch Geometric's `AddRandomWalkPE` on 100 nodes")
def graph_transform(folder: Path) -> Loads:
    from torch_geometric.datasets import FakeDataset
    from torch_geometric.transforms import AddRandomWalkPE

    plain = FakeDataset(SAMPLES, avg_num_nodes=100, transform=AddRandomWalkPE(20))
    # FakeDataset ignores `pre_transform`, so this stores the results as a real dataset's `process` would.
    stored = FakeDataset(SAMPLES, avg_num_nodes=100)
    stored.data, stored.slices = stored.collate(list(plain))

    def load(index: int, graphs: Any = plain) -> Any:
        return graphs[index]  # costly

    yield load, lambda index: load(index, stored)


def hugging_face_rows(width: int, height: int) -> Any:
    import datasets

    photos = [{"bytes": jpeg(width, height), "path": None}] * 32
    return datasets.Dataset.from_dict({"image": photos, "action": range(32)}).cast_column("image", datasets.Image())


@case("columns decoded and dropped", "8 rows' actions, beside 640x480 JPEGs")
def dropped_columns(folder: Path) -> Loads:
    whole = hugging_face_rows(640, 480)
    selected = whole.select_columns("action")

    def load(index: int, rows: Any = whole) -> Any:
        return rows[index % 24 : index % 24 + 8]["action"]  # costly

    yield load, lambda index: load(index, selected)


@case("JPEG decoding in datasets", "3 megapixels, resized to 224x224")
def datasets_jpeg(folder: Path) -> Loads:
    import datasets

    rows = hugging_face_rows(2000, 1500)
    encoded = rows.cast_column("image", datasets.Image(decode=False))

    def load(index: int) -> Any:
        image = rows[index % 32]["image"]  # costly
        return image.resize((224, 224), Image.BILINEAR)

    yield load, lambda index: drafted(encoded[index % 32]["image"]["bytes"]).resize((224, 224), Image.BILINEAR)


@case("JPEG decoding in litdata", "3 megapixels, against 256x192")
def litdata_jpeg(folder: Path) -> Loads:
    from litdata import StreamingDataset
    from litdata.streaming import Cache

    def written(width: int, height: int) -> Any:
        (path := folder / f"{width}.jpg").write_bytes(jpeg(width, height))
        cache = Cache(str(folder / str(width)), chunk_size=16)  # what `optimize` writes with, less its processes
        for index in range(16):
            cache[index] = {"image": Image.open(path)}
        cache.done()
        cache.merge()
        return StreamingDataset(str(folder / str(width)))

    large, small = written(2000, 1500), written(256, 192)

    def load(index: int, images: Any = large) -> Any:
        image = images[index % 16]["image"]  # costly
        return torch.nn.functional.interpolate(image[None], (160, 160), mode="bilinear", antialias=True)

    yield load, lambda index: load(index, small)


@case("JPEG decoding in torchvision", "3 megapixels, resized to 224x224, against PIL's `draft`")
def torchvision_jpeg(folder: Path) -> Loads:
    from torchvision.io import decode_image
    from torchvision.transforms.v2.functional import pil_to_tensor, resize

    (path := folder / "0.jpg").write_bytes(jpeg(2000, 1500))

    def load(index: int) -> Any:
        image = decode_image(path)  # costly
        return resize(image, [224, 224])

    yield load, lambda index: resize(pil_to_tensor(drafted(path.read_bytes())), [224, 224])


def by_column() -> Any:
    import scipy.sparse

    return scipy.sparse.random(10_000, 1000, 0.1, "csc", np.float32, random)


@case("rows of a CSC matrix", "one row of a million values")
def csc_rows(folder: Path) -> Loads:
    columns = by_column()
    rows = columns.tocsr()

    def load(index: int, matrix: Any = columns) -> Any:
        return matrix[index].toarray()  # costly

    yield load, lambda index: load(index, rows)


@case(None, "columns of a CSC matrix")
def csc_columns(folder: Path) -> Loads:
    matrix = by_column()

    def load(index: int) -> Any:
        return matrix[:, index].toarray()  # costly

    yield load, None


@case("a search of a pandas table", "an image's boxes among 50,000")
def pandas_search(folder: Path) -> Loads:
    table = pd.DataFrame({"image": [f"{n % 5000}.jpg" for n in range(50_000)], "x": 1.0}, dtype=object)
    rows = table.groupby("image").indices

    def load(index: int) -> Any:
        return table[table["image"] == f"{index}.jpg"]  # costly

    yield load, lambda index: table.iloc[rows[f"{index}.jpg"]]


@case("a table read for each sample", "a CSV of 2,000 rows")
def table_read(folder: Path) -> Loads:
    pd.DataFrame(random.random((2000, 4))).to_csv(path := folder / "all.csv")
    kept = pd.read_csv(path)

    def load(index: int) -> Any:
        table = pd.read_csv(path)  # costly
        return table.iloc[index]

    yield load, lambda index: kept.iloc[index]


@case("a sound read whole", "2 s of a 30 s FLAC")
def sound_clip(folder: Path) -> Loads:
    import soundfile

    soundfile.write(path := folder / "0.flac", random.normal(0, 0.1, 30 * 16_000), 16_000)

    def load(index: int) -> Any:
        sound, _ = soundfile.read(path, dtype="float32")  # costly
        return sound[index * 1000 :][:32_000]

    yield load, lambda index: soundfile.read(path, start=index * 1000, frames=32_000, dtype="float32")


@case("a resampling kernel for each sample", "1 s from 44.1 to 16 kHz")
def resampling(folder: Path) -> Loads:
    import torchaudio

    sound, kept = torch.randn(1, 44_100), torchaudio.transforms.Resample(44_100, 16_000)

    def load(index: int) -> Any:
        return torchaudio.functional.resample(sound, 44_100, 16_000)  # costly

    yield load, lambda index: kept(sound)


@case("WebDataset's unused fields", "a 256x192 JPEG beside an unused 640x480 PNG")
def webdataset_fields(folder: Path) -> Loads:
    from webdataset.autodecode import Decoder, imagehandler

    Image.fromarray(picture(640, 480)).save(depth := io.BytesIO(), "PNG")
    sample = {"__key__": "0", "jpg": jpeg(256, 192), "depth.png": depth.getvalue()}
    everything, chosen = (Decoder([imagehandler("pil")], only=only) for only in (None, ["jpg"]))

    def load(index: int, decode: Any = everything) -> Any:
        return decode(sample)["jpg"]  # costly

    yield load, lambda index: load(index, chosen)


@case("tensors made from lists", "2,048 floats")
def listed_numbers(folder: Path) -> Loads:
    arrays = random.random((32, 2048), np.float32)
    lists = arrays.tolist()

    def load(index: int, rows: Any = lists) -> Any:
        return torch.as_tensor(rows[index % 32])  # costly

    yield load, lambda index: load(index, arrays)


@case("a video decoded whole", "8 of 100 frames, PyAV, 320x240 H.264")
def whole_video(folder: Path) -> Loads:
    import av

    with av.open(path := folder / "0.mp4", "w") as output:
        stream, scene = output.add_stream("libx264", 25, {"g": "12"}, width=320, height=240), picture(320, 240)
        for shift in range(100):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, shift, axis=1))))
        output.mux(stream.encode())

    def load(index: int) -> Any:
        with av.open(path) as container:
            frames = [frame.to_ndarray() for frame in container.decode(video=0)]  # costly
        return frames[index % 90 :][:8]

    def seek(index: int) -> Any:
        with av.open(path) as container:
            video = container.streams.video[0]
            container.seek(start := int(index % 90 / 25 / video.time_base), stream=video)
            wanted = (frame for frame in container.decode(video) if frame.pts >= start)
            return [frame.to_ndarray() for frame in itertools.islice(wanted, 8)]

    yield load, seek


@case("Zarr chunks", "Zstandard, 64 samples to a chunk", runs_in="/zarr/codecs/")
def zarr_chunks(folder: Path) -> Loads:
    import zarr

    large, small = (zarr.create_array(folder / str(n), data=tiles().repeat(4, 1), chunks=(n, 256, 64)) for n in (64, 1))

    def load(index: int, fields: Any = large) -> Any:
        return fields[index]

    yield load, lambda index: load(index, small)


@case("compressed DICOM pixels", "512x512, RLE, against arrays in memory")
def dicom_pixels(folder: Path) -> Loads:
    import pydicom

    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.CTImageStorage
    scan.set_pixel_data(picture(512, 512)[..., 0].astype(np.uint16) * 8, "MONOCHROME2", 12)
    scan.compress(pydicom.uid.RLELossless)
    scan.save_as(path := folder / "0.dcm", enforce_file_format=True)
    kept = scan.pixel_array

    def load(index: int) -> Any:
        pixels = pydicom.dcmread(path).pixel_array  # costly
        return pixels.astype(np.float32)

    yield load, lambda index: kept.astype(np.float32)


@case("a TIFF read whole", "128x128 of a 12 MB slide")
def tiff_patch(folder: Path) -> Loads:
    import tifffile

    tifffile.imwrite(path := folder / "0.tif", picture(2000, 2000))

    def load(index: int) -> Any:
        slide = tifffile.imread(path)  # costly
        return slide[index : index + 128, :128].copy()

    yield load, lambda index: np.array(tifffile.memmap(path, mode="r")[index : index + 128, :128])


@case("a state saved at every step", "a buffer of 100 documents")
def saved_state(folder: Path) -> Loads:
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Documents(torch.utils.data.IterableDataset):
        buffer = random.integers(50_000, size=(100, 256)).tolist()

        def __iter__(self) -> Any:
            return map(np.array, itertools.cycle(self.buffer))

        def state_dict(self) -> dict[str, Any]:
            return {"buffer": copy.deepcopy(self.buffer)}  # costly

        def load_state_dict(self, state: dict[str, Any]) -> None:
            self.buffer = state["buffer"]

    loader = functools.partial(StatefulDataLoader, Documents(), 8, num_workers=1, collate_fn=counted)
    yield loader(), loader(snapshot_every_n_steps=100)
