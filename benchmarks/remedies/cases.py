"""Small real datasets. Each yields how it loads a sample, with its `# costly` line, and the same with the remedy."""

import contextlib
import gc
import gzip
import http.server
import multiprocessing
import os
import pickle
import shutil
import sqlite3
import subprocess
import time
import urllib.request
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import h5py
import numpy as np
import pandas as pd
import requests
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

SAMPLES = 256
Load = Callable[[int], Any]
random = np.random.default_rng(0)


class Batched(NamedTuple):
    """Loads a batch's samples at once."""

    load: Load
    pool: ThreadPoolExecutor


def counted(samples: list[Any]) -> tuple[int, Any]:
    """A collate_fn. It keeps the first sample, since a remedy may need to see that a batch holds something."""
    return len(samples), samples[0]


Pair = tuple[Load, Load | Batched | None]
Loads = Iterator[Pair]


class Case(NamedTuple):
    remedy: str | None
    """The entry's name, or None for a lookalike, which must get no advice."""
    about: str
    prepare: Callable[[Path], contextlib.AbstractContextManager[Pair]]
    runs_in: str | None
    """For a library that does the work on its own threads: the folder of the line to name, in place of `# costly`."""


CASES: dict[str, Case] = {}


def case(remedy: str | None, about: str, runs_in: str | None = None) -> Callable[[Callable[[Path], Loads]], None]:
    def add(function: Callable[[Path], Loads]) -> None:
        CASES[function.__name__] = Case(remedy, about, contextlib.contextmanager(function), runs_in)

    return add


def picture(width: int, height: int) -> np.ndarray:
    """Smooth with a little grain, so that it compresses as a photograph does."""
    coarse = Image.fromarray(random.integers(0, 240, (height // 20, width // 20, 3), np.uint8))
    return np.asarray(coarse.resize((width, height), Image.BILINEAR)) + random.integers(
        0, 16, (height, width, 3), np.uint8
    )


def tiles() -> np.ndarray:
    return random.integers(0, 16, (SAMPLES, 64, 64)).astype(np.float32)


@contextlib.contextmanager
def serving(delay: float) -> Iterator[str]:
    class Store(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            time.sleep(delay)
            self.send_response(200)
            self.send_header("Content-Length", "4096")
            self.end_headers()
            self.wfile.write(bytes(4096))

        def log_message(self, *_: object) -> None:
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    os.environ["no_proxy"] = "127.0.0.1"
    with Server(("127.0.0.1", 0), Store) as server:
        child = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        child.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            child.kill()
            child.join()


@case("gc.collect()", "a collection after each 640x480 JPEG")
def collects(folder: Path) -> Loads:
    Image.fromarray(picture(640, 480)).save(folder / "0.jpg")

    def fixed(index: int) -> Any:
        return Image.open(folder / "0.jpg").convert("RGB")

    def load(index: int) -> Any:
        image = fixed(index)
        gc.collect()  # costly
        return image

    yield load, fixed


@case("garbage collection", "unpickling 20,000 small lists")
def many_objects(folder: Path) -> Loads:
    record, usual = pickle.dumps([[[n % 200], [n % 100]] for n in range(6_667)]), gc.get_threshold()

    def load(index: int, threshold: int = usual[0]) -> Any:
        gc.set_threshold(threshold)
        return pickle.loads(record)  # costly

    yield load, lambda index: load(index, 100_000)
    gc.set_threshold(*usual)


@case("a pandas row", "`iloc` on three mixed columns")
def pandas_row(folder: Path) -> Loads:
    table = pd.DataFrame({"start": range(SAMPLES), "label": 1.0, "site": "a"})
    starts, labels = table["start"].to_numpy(), table["label"].to_numpy()

    def load(index: int) -> Any:
        row = table.iloc[index]  # costly
        return row["start"], row["label"]

    yield load, lambda index: (starts[index], labels[index])


@case("JPEG decoding in PIL", "3 megapixels, resized to 224x224")
def pil_jpeg(folder: Path) -> Loads:
    Image.fromarray(picture(2000, 1500)).save(folder / "0.jpg", quality=90)

    def load(index: int, is_fixed: bool = False) -> Any:
        image = Image.open(folder / "0.jpg")
        if is_fixed:
            image.draft("RGB", (224, 224))
        image = image.convert("RGB")  # costly
        return image.resize((224, 224), Image.BILINEAR)

    yield load, lambda index: load(index, True)


@case("JPEG decoding in OpenCV", "3 megapixels, resized to 224x224")
def opencv_jpeg(folder: Path) -> Loads:
    Image.fromarray(picture(2000, 1500)).save(path := str(folder / "0.jpg"), quality=90)

    def load(index: int, flag: int = cv2.IMREAD_COLOR) -> Any:
        image = cv2.imread(path, flag)  # costly
        return cv2.resize(image, (224, 224))

    yield load, lambda index: load(index, cv2.IMREAD_REDUCED_COLOR_4)


@case("a file opened for each sample", "a zip of 256 members")
def reopens_zip(folder: Path) -> Loads:
    with zipfile.ZipFile(path := folder / "all.zip", "w") as archive:
        for index, tile in enumerate(tiles()):
            archive.writestr(str(index), tile.tobytes())

    def load(index: int) -> Any:
        with zipfile.ZipFile(path) as archive:  # costly
            return archive.read(str(index))

    with zipfile.ZipFile(path) as kept:
        yield load, lambda index: kept.read(str(index))


@case("a file opened for each sample", "an HDF5 file")
def reopens_hdf5(folder: Path) -> Loads:
    with h5py.File(path := folder / "all.h5", "w") as file:
        file["x"] = tiles()

    def load(index: int) -> Any:
        with h5py.File(path) as file:  # costly
            dataset = file["x"]
            return dataset[index]

    # A copy, because HDF5 is quicker to open a file that is already open.
    with h5py.File(shutil.copy(path, folder / "copy.h5")) as kept:
        yield load, lambda index: kept["x"][index]


@case("an npz member read whole", "one row of a 4 MB array")
def npz_member(folder: Path) -> Loads:
    np.savez(folder / "all.npz", x=tiles())
    np.save(folder / "x.npy", tiles())
    arrays, mapped = np.load(folder / "all.npz"), np.load(folder / "x.npy", mmap_mode="r")

    def load(index: int) -> Any:
        return arrays["x"][index].copy()  # costly

    yield load, lambda index: mapped[index].copy()


@case("an HDF5 dataset read whole", "one row of a 4 MB dataset")
def hdf5_whole(folder: Path) -> Loads:
    with h5py.File(folder / "all.h5", "w") as file:
        file["x"] = tiles()

        def load(index: int) -> Any:
            return file["x"][:][index].copy()  # costly

        yield load, lambda index: file["x"][index]


@case("HDF5 chunks", "gzip, 64 samples to a chunk")
def hdf5_chunks(folder: Path) -> Loads:
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_dataset("x", data=tiles(), chunks=(64, 16, 16), compression="gzip")
        file.create_dataset("rows", data=tiles(), chunks=(1, 64, 64), compression="gzip")

        def load(index: int) -> Any:
            return file["x"][index]  # costly

        yield load, lambda index: file["rows"][index]


@case("an array read whole", "one row of a 4 MB `.npy`")
def npy_whole(folder: Path) -> Loads:
    np.save(path := folder / "0.npy", tiles())

    def load(index: int) -> Any:
        return np.load(path)[index].copy()  # costly

    yield load, lambda index: np.array(np.load(path, mmap_mode="r")[index])


@case("a file read whole", "one record of a 4 MB file, against a seek")
def file_whole(folder: Path) -> Loads:
    tiles().tofile(path := folder / "0.bin")

    def load(index: int) -> Any:
        return np.fromfile(path, np.float32).reshape(-1, 4096)[index].copy()  # costly

    yield load, lambda index: np.fromfile(path, np.float32, count=4096, offset=4 * 4096 * index)


@case("seeking in video", "PyAV, 320x240 H.264, a key frame in 250")
def video(folder: Path) -> Loads:
    def opened(gap: int) -> Any:
        with av.open(folder / f"{gap}.mp4", "w") as output:
            stream = output.add_stream("libx264", 25, {"g": str(gap), "preset": "ultrafast"}, width=320, height=240)
            for shift in range(SAMPLES):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, shift, axis=1))))
            output.mux(stream.encode())
        return av.open(folder / f"{gap}.mp4")

    scene = picture(320, 240)
    sparse, dense = opened(250), opened(8)

    def load(index: int, container: Any = sparse) -> Any:
        stream = container.streams.video[0]
        wanted = int(index / 25 / stream.time_base)
        container.seek(wanted, stream=stream)
        for frame in container.decode(stream):  # costly
            if frame.pts >= wanted:
                break
        return frame.to_ndarray(format="rgb24")

    with sparse, dense:
        yield load, lambda index: load(index, dense)


def texts_and_tokenizer() -> tuple[list[str], PreTrainedTokenizerFast]:
    words = ["".join(letters) for letters in random.choice(list("abcdefgh"), (1000, 6))]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.train_from_iterator(words, trainers.BpeTrainer(vocab_size=500, special_tokens=["[PAD]"], show_progress=False))
    texts = [" ".join(random.choice(words, 400)) for _ in range(SAMPLES)]
    return texts, PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]")


@case("tokenising each epoch", "a fast tokenizer, 400 words")
def tokenises(folder: Path) -> Loads:
    texts, tokenizer = texts_and_tokenizer()
    ids = tokenizer(texts)["input_ids"]

    def load(index: int) -> Any:
        return np.array(tokenizer(texts[index])["input_ids"])  # costly

    yield load, lambda index: np.array(ids[index])


@case("a query with no index", "SQLite, 50,000 rows")
def query(folder: Path) -> Loads:
    with contextlib.closing(sqlite3.connect(folder / "all.db")) as db:
        for table in ("items", "copied"):
            db.execute(f"create table {table} (name text, label int)")
            db.executemany(f"insert into {table} values (?, ?)", ((f"n{n}", n % 9) for n in range(50_000)))
        db.execute("create index by_name on copied (name)")
        db.commit()

        def load(index: int, table: str = "items") -> Any:
            return db.execute(f"select label from {table} where name = ?", [f"n{index}"]).fetchall()  # costly

        yield load, lambda index: load(index, "copied")


@case("a child process", "`gzip -dc` on 16 kB")
def child(folder: Path) -> Loads:
    (path := folder / "0.gz").write_bytes(gzip.compress(tiles()[0].tobytes()))

    def load(index: int) -> Any:
        return subprocess.check_output(["gzip", "-dc", path])  # costly

    yield load, lambda index: gzip.decompress(path.read_bytes())


@case("a connection for each sample", "`requests.get` of 4 kB on loopback")
def connects(folder: Path) -> Loads:
    with serving(0) as url, requests.Session() as session:

        def load(index: int) -> Any:
            return requests.get(f"{url}/{index}").content  # costly

        yield load, lambda index: session.get(f"{url}/{index}").content


@case("a network read", "a server that answers in 10 ms")
def network(folder: Path) -> Loads:
    with serving(0.01) as url, ThreadPoolExecutor(8) as pool:

        def load(index: int) -> Any:
            return urllib.request.urlopen(f"{url}/{index}").read()  # costly

        yield load, Batched(load, pool)


@case(None, "a PNG")
def png(folder: Path) -> Loads:
    Image.fromarray(picture(640, 480)).save(folder / "0.png")

    def load(index: int) -> Any:
        return Image.open(folder / "0.png").convert("RGB")  # costly

    yield load, None


@case(None, "each sample's own npz")
def own_npz(folder: Path) -> Loads:
    for index, tile in enumerate(tiles()):
        np.savez_compressed(folder / f"{index}.npz", x=tile)

    def load(index: int) -> Any:
        return np.load(f"{folder}/{index}.npz")["x"]  # costly

    yield load, None


@case(None, "padding ids that are already tokenised")
def pads(folder: Path) -> Loads:
    texts, tokenizer = texts_and_tokenizer()
    ids = tokenizer(texts[:8])["input_ids"]

    def load(index: int) -> Any:
        return tokenizer.pad({"input_ids": ids}, return_tensors="np")  # costly

    yield load, None


@case(None, "a `multiprocessing.Manager` list")
def managed(folder: Path) -> Loads:
    with multiprocessing.get_context("fork").Manager() as manager:
        shared = manager.list(tiles())

        def load(index: int) -> Any:
            return shared[index]  # costly

        yield load, None
