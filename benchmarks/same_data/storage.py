"""Tables, arrays in files, servers, text, sound and video."""

import functools
import itertools
from pathlib import Path
from typing import Any

from catalogue import Build, program


@program(
    {
        "columns taken out": "a pandas row",
        "rows grouped once": "a search of a pandas table",
        "table read once": "a table read for each sample",
        "a batch taken at once": None,
    },
    [
        "label of the next row",
        "two columns swapped",
        "a small column lost",
        "an hour added to the times",
        "last rows lost",
    ],
)
def pandas_table(folder: Path) -> Build:
    import numpy as np
    import pandas as pd
    from material import Samples, loader_of
    from torch.utils.data import DataLoader

    random = np.random.default_rng(0)
    columns = {"income": random.normal(1e5, 3e4, 48), "age": random.normal(40, 9, 48), "flag": random.random(48) < 0.2}
    columns |= {"time": 1.7e9 + 60.0 * np.arange(48), "label": random.integers(0, 2, 48)}
    pd.DataFrame(columns).astype({"flag": float}).to_csv(path := folder / "people.csv", index=False)
    visits = pd.DataFrame({"person": np.arange(144) % 48, "cost": random.random(144)})

    def build(edit: str) -> Any:
        read = functools.cache(pd.read_csv) if edit != "original" else pd.read_csv
        names = ["age", "income", "flag"] if edit == "two columns swapped" else ["income", "age", "flag"]
        groups, table = visits.groupby("person").indices, pd.read_csv(path)
        features, times, labels = table[names].to_numpy(), table["time"].to_numpy(), table["label"].to_numpy()

        def load(index: int) -> Any:
            own = visits.iloc[groups[index]] if edit == "rows grouped once" else visits[visits["person"] == index]
            if edit == "columns taken out":
                return features[index], times[index], labels[index], own["cost"].to_numpy(copy=True)
            row = read(path).iloc[index]
            values = row[names].to_numpy(float) * [1, 1, edit != "a small column lost"]
            label = labels[(index + 1) % 48] if edit == "label of the next row" else int(row["label"])
            return values, row["time"] + 3600 * ("an hour" in edit), label, own["cost"].to_numpy(copy=True)

        if edit == "a batch taken at once":
            costs = np.stack([visits["cost"].to_numpy()[groups[n]] for n in range(48)])
            from torch.utils.data import BatchSampler, RandomSampler

            dataset = Samples(48, lambda rows: (features[rows], times[rows], labels[rows], costs[rows]))
            return DataLoader(dataset, batch_size=None, sampler=BatchSampler(RandomSampler(dataset), 8, False))
        return loader_of(46 if edit == "last rows lost" else 48, load)

    return build


@program({"CSR": "rows of a CSC matrix"}, ["CSR of the transpose", "CSR, with the values made ones"])
def sparse_rows(folder: Path) -> Build:
    import numpy as np
    import scipy.sparse
    from material import loader_of

    columns = scipy.sparse.random(64, 64, 0.1, "csc", np.float32, np.random.default_rng(0))

    def build(edit: str) -> Any:
        matrix = columns.T if "transpose" in edit else columns.sign() if "ones" in edit else columns
        matrix = matrix if edit == "original" else matrix.tocsr()
        return loader_of(64, lambda index: matrix[index].toarray())

    return build


@program(
    {
        "HDF5 opened once": "a file opened for each sample",
        "zip opened once": "a file opened for each sample",
        "HDF5 indexed directly": "an HDF5 dataset read whole",
        "HDF5 rechunked": "HDF5 chunks",
        "npy mapped": "an npz member read whole",
        "arrays for lists": "tensors made from lists",
        "an index": "a query with no index",
        "gzip in Python": "a child process",
    },
    ["stored as float16", "zip opened before the workers fork"],
)
def files(folder: Path) -> Build:
    import gzip
    import sqlite3
    import subprocess
    import zipfile

    import h5py
    import numpy as np
    import torch
    from material import loader_of

    tiles = np.random.default_rng(0).random((12, 16, 16), np.float32)
    with h5py.File(folder / "all.h5", "w") as file, zipfile.ZipFile(folder / "all.zip", "w") as archive:
        file.create_dataset("x", data=tiles, chunks=(6, 8, 8), compression="gzip")
        file.create_dataset("rows", data=tiles, chunks=(1, 16, 16), compression="gzip")
        for index, tile in enumerate(tiles):
            archive.writestr(str(index), tile.tobytes())
    np.savez(folder / "all.npz", x=tiles)
    np.save(folder / "x.npy", tiles)
    (folder / "all.gz").write_bytes(gzip.compress(tiles.tobytes()))
    (folder / "all.bin").write_bytes(np.repeat(tiles, 16, axis=0).tobytes())

    def build(edit: str) -> Any:
        database = sqlite3.connect(folder / f"{edit}.db")
        database.execute("create table items (name text, label int)")
        database.executemany("insert into items values (?, ?)", ((f"n{n}", n % 5) for n in range(12)))
        database.executescript("create index by_name on items (name)" if edit == "an index" else "")
        keep = {name: functools.cache if edit == f"{name} opened once" else lambda f: f for name in ("HDF5", "zip")}
        open_hdf5, open_zip = keep["HDF5"](h5py.File), keep["zip"](zipfile.ZipFile)
        rows = tiles if edit == "arrays for lists" else tiles.tolist()
        shared = open(folder / "all.bin", "rb", buffering=0) if "fork" in edit else None  # noqa: SIM115

        def load(index: int) -> Any:
            dataset = open_hdf5(folder / "all.h5")["rows" if edit == "HDF5 rechunked" else "x"]
            array = np.load(folder / "x.npy", "r") if edit == "npy mapped" else np.load(folder / "all.npz")["x"]
            if edit == "gzip in Python":
                unpacked = gzip.decompress((folder / "all.gz").read_bytes())
            else:
                unpacked = subprocess.check_output(["gzip", "-dc", folder / "all.gz"])
            if shared:
                shared.seek(16 * 1024 * index)
            return {
                "hdf5": dataset[index] if edit == "HDF5 indexed directly" else dataset[:][index],
                "zip": shared.read(1024) if shared else open_zip(folder / "all.zip").read(str(index)),
                "array": array[index].astype(np.float16 if "float16" in edit else np.float32).astype(np.float32),
                "list": torch.as_tensor(rows[index]),
                "label": database.execute("select label from items where name = ?", [f"n{index}"]).fetchone()[0],
                "gzip": unpacked[1024 * index :][:1024],
            }

        return loader_of(len(tiles), load, batch_size=2, num_workers=2 * bool(shared))

    return build


@program(
    {
        "Zarr rechunked": "Zarr chunks",
        "TIFF mapped": "a TIFF read whole",
        "npy mapped": "an array read whole",
        "a seek": "a file read whole",
        "DICOM decompressed once": "compressed DICOM pixels",
    },
    ["a seek to the wrong row"],
)
def patches(folder: Path) -> Build:
    import random

    import numpy as np
    import pydicom
    import tifffile
    import zarr
    from material import loader_of

    slides = np.random.default_rng(0).integers(0, 4096, (4, 32, 32), np.uint16)
    for name, chunks in (("large", (4, 16, 16)), ("small", (1, 32, 32))):
        zarr.create_array(folder / f"{name}.zarr", data=slides, chunks=chunks)
    for index, slide in enumerate(slides):
        tifffile.imwrite(folder / f"{index}.tif", slide)
        np.save(folder / f"{index}.npy", slide)
        slide.tofile(folder / f"{index}.bin")
        scan = pydicom.Dataset()
        scan.set_pixel_data(slide, "MONOCHROME2", 16)
        scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        scan.compress(pydicom.uid.RLELossless)
        scan.save_as(folder / f"{index}.dcm", enforce_file_format=True)

    def build(edit: str) -> Any:
        chunked = zarr.open_array(folder / f"{'small' if edit == 'Zarr rechunked' else 'large'}.zarr", mode="r")
        kept = [pydicom.dcmread(folder / f"{index}.dcm").pixel_array for index in range(len(slides))]

        def load(index: int) -> Any:
            top, stem = random.randrange(23), folder / str(index)
            tiff = tifffile.memmap(f"{stem}.tif", mode="r") if edit == "TIFF mapped" else tifffile.imread(f"{stem}.tif")
            scan = kept[index] if edit.startswith("DICOM") else pydicom.dcmread(f"{stem}.dcm").pixel_array
            array = np.load(f"{stem}.npy", mmap_mode="r" if edit == "npy mapped" else None)
            if edit.startswith("a seek"):
                raw = np.fromfile(f"{stem}.bin", np.uint16, 8 * 32, offset=64 * (top + ("wrong" in edit)))
            else:
                raw = np.fromfile(f"{stem}.bin", np.uint16)[32 * top :][: 8 * 32]
            parts = [*(whole[top : top + 8] for whole in (tiff, scan, array, chunked[index])), raw]
            return [np.array(part, np.int32) for part in parts]

        return loader_of(len(slides), load, batch_size=2)

    return build


@program(
    {"a session": "a connection for each sample", "a pool of threads": "a network read"},
    ["answers in the order that they come"],
)
def object_store(folder: Path) -> Build:
    import http.server
    import os
    import threading
    import time
    from concurrent.futures import ThreadPoolExecutor, as_completed

    import requests
    from material import Samples
    from torch.utils.data import DataLoader

    class Store(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            time.sleep(0.01 * (int(self.path[1:]) % 4 == 0))
            self.send_response(200)
            self.send_header("Content-Length", str(64 * len(self.path)))
            self.end_headers()
            self.wfile.write(64 * self.path.encode())

        def log_message(self, *_: object) -> None:
            pass

    os.environ["no_proxy"] = "127.0.0.1"
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def build(edit: str) -> Any:
        client, pool = requests.Session() if edit == "a session" else requests, ThreadPoolExecutor(4)

        def get(index: int) -> bytes:
            return client.get(f"http://127.0.0.1:{server.server_port}/{index}").content

        class Batched(Samples):
            def __getitems__(self, indices: list[int]) -> list[Any]:
                futures = [pool.submit(get, index) for index in indices]
                return [
                    (x.result(), n)
                    for x, n in zip(as_completed(futures) if "order" in edit else futures, indices, strict=True)
                ]

        pool.submit(get, 0).result()  # The job has used its connection and its threads before it makes the loader.
        kind = Samples if edit in ("original", "a session") else Batched
        return DataLoader(kind(16, lambda index: (get(index), index)), 4, shuffle=True)

    return build


@program(
    {"tokenised once": "tokenising each epoch", "two workers": None},
    [
        "padded on the left",
        "padded to a fixed length",
        "padding attended to",
        "padding in the loss",
        "truncated",
        "batched by length",
    ],
)
def text(folder: Path) -> Build:
    import numpy as np
    from material import Samples
    from tokenizers import Tokenizer, models, pre_tokenizers
    from torch.utils.data import DataLoader, Sampler
    from transformers import PreTrainedTokenizerFast

    random = np.random.default_rng(0)
    core = Tokenizer(models.WordLevel({"[PAD]": 0} | {f"w{n}": n + 1 for n in range(50)}, "[PAD]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    texts = [" ".join(f"w{n}" for n in random.integers(0, 50, random.integers(4, 40))) for _ in range(96)]

    class ByLength(Sampler):
        def __iter__(self) -> Any:
            order = np.argsort([len(each) + 9 * np.random.rand() for each in texts]).reshape(-1, 8)
            return iter(np.random.permutation(order).tolist())

    def build(edit: str) -> Any:
        side = "left" if edit == "padded on the left" else "right"
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", padding_side=side)
        ids = tokenizer(texts)["input_ids"]

        def load(index: int) -> Any:
            own = ids[index] if edit == "tokenised once" else tokenizer(texts[index])["input_ids"]
            return {"input_ids": own[: 38 if edit == "truncated" else None]}

        def collate(samples: list[Any]) -> Any:
            fixed = {"padding": "max_length", "max_length": 40} if "fixed" in edit else {}
            batch = tokenizer.pad(samples, return_tensors="pt", **fixed)
            batch["labels"] = batch["input_ids"].masked_fill(
                batch["attention_mask"] == 0, 0 if "loss" in edit else -100
            )
            batch["attention_mask"] |= int(edit == "padding attended to")
            return batch

        order = {"batch_sampler": ByLength()} if edit == "batched by length" else {"batch_size": 8, "shuffle": True}
        return DataLoader(Samples(96, load), collate_fn=collate, num_workers=2 * (edit == "two workers"), **order)

    return build


@program(
    {"only the clip read": "a sound read whole", "one Resample": "a resampling kernel for each sample"},
    ["always the first clip", "every third value kept"],
)
def sound(folder: Path) -> Build:
    import random

    import numpy as np
    import soundfile
    import torch
    import torchaudio
    from material import loader_of

    for index in range(8):
        soundfile.write(folder / f"{index}.flac", np.random.default_rng(index).normal(0, 0.1, 24_000), 48_000)

    def build(edit: str) -> Any:
        kept = torchaudio.transforms.Resample(48_000, 16_000)

        def load(index: int) -> Any:
            start, path = random.randrange(18_000) * (edit != "always the first clip"), folder / f"{index}.flac"
            if edit == "only the clip read":
                clip = torch.from_numpy(soundfile.read(path, start=start, frames=6000, dtype="float32")[0])
            else:
                clip = torch.from_numpy(soundfile.read(path, dtype="float32")[0][start:][:6000])
            if edit == "every third value kept":
                return clip[::3]
            return kept(clip) if edit == "one Resample" else torchaudio.functional.resample(clip, 48_000, 16_000)

        return loader_of(8, load)

    return build


@program({"seeks": "a video decoded whole", "more key frames": "seeking in video"}, ["starts at the key frame"])
def video(folder: Path) -> Build:
    import av
    import numpy as np
    from material import loader_of, photo

    scene = photo(0, 96, 64)
    for gap in (24, 4):
        with av.open(folder / f"{gap}.mp4", "w") as output:
            stream = output.add_stream("libx264", 25, {"g": str(gap), "crf": "18"}, width=96, height=64)
            for shift in range(48):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, shift, axis=1))))
            output.mux(stream.encode())

    def build(edit: str) -> Any:
        def load(index: int) -> Any:
            with av.open(folder / f"{4 if edit == 'more key frames' else 24}.mp4") as container:
                track = container.streams.video[0]
                track.thread_count = 1
                if edit == "original":
                    frames = list(container.decode(track))[3 * index :][:4]
                else:
                    container.seek(start := int(3 * index / 25 / track.time_base), stream=track)
                    wanted = (x for x in container.decode(track) if x.pts >= start or edit.startswith("starts"))
                    frames = list(itertools.islice(wanted, 4))
                return np.stack([frame.to_ndarray(format="rgb24") for frame in frames])

        return loader_of(14, load)

    return build
