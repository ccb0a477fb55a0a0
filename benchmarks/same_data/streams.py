"""Streams, and functions that are watched."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from catalogue import Build, program


@program(
    {"two workers": None, "three workers": None, "vectorised": None},
    [
        "a shard dropped",
        "a shard in the place of another",
        "two workers that both read all",
        "two workers that read the same half",
        "two workers that each shuffle the shards",
        "shuffle lost",
        "a far smaller buffer",
        "flip dropped",
        "labels shifted",
    ],
)
def shards(folder: Path) -> Build:
    import numpy as np
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    for number in range(12):
        np.save(folder / f"{number}.npy", np.random.default_rng(number).integers(0, 256, (10, 8, 8), np.uint8))

    class Shards(IterableDataset):
        def __init__(self, edit: str) -> None:
            self.edit = edit

        def records(self) -> Iterator[Any]:
            numbers, info = list(range(11 if self.edit == "a shard dropped" else 12)), get_worker_info()
            numbers[7] = 6 if "place of another" in self.edit else 7
            if "each shuffle" in self.edit:
                random.shuffle(numbers)
            if info and "read all" not in self.edit:
                numbers = numbers[0 if "same half" in self.edit else info.id :: info.num_workers]
            for number in numbers:
                yield from enumerate(np.load(folder / f"{number}.npy"), self.edit == "labels shifted")

        def shuffled(self) -> Iterator[Any]:
            size, buffer = {"shuffle lost": 1, "a far smaller buffer": 4}.get(self.edit, 32), []
            for record in self.records():
                buffer.append(record)
                if len(buffer) >= size:
                    yield buffer.pop(random.randrange(size))
            random.shuffle(buffer)
            yield from buffer

        def __iter__(self) -> Iterator[Any]:
            for label, tile in self.shuffled():
                tile = tile[:, ::-1] if self.edit != "flip dropped" and random.random() < 0.5 else tile
                yield tile * (1 / 255) if self.edit == "vectorised" else np.array([row / 255 for row in tile]), label

    return lambda edit: DataLoader(Shards(edit), 10, num_workers={"two": 2, "three": 3}.get(edit.split()[0], 0))


@program({"two workers": None}, ["the last shard in the place of another", "the last shard dropped"])
def slow_stream(folder: Path) -> Build:
    """The check cannot reach its end, so only what the loop receives can tell."""
    import numpy as np
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Slow(IterableDataset):
        def __init__(self, numbers: list[int]) -> None:
            self.numbers = numbers

        def __iter__(self) -> Iterator[Any]:
            info = get_worker_info()
            for number in self.numbers[info.id :: info.num_workers]:
                for row in np.random.default_rng(number).random((16, 32)):
                    time.sleep(0.025)
                    yield row, number % 2

    def build(edit: str) -> Any:
        numbers = [*range(7), *([] if "dropped" in edit else [5 if "place" in edit else 7])]
        return DataLoader(Slow(numbers), 8, num_workers=1 + (edit == "two workers"))

    return build


@program(
    {"only the fields in use": "WebDataset's unused fields", "two workers": None}, ["a shard repeated", "shuffle lost"]
)
def webdataset_shards(folder: Path) -> Build:
    import numpy as np
    import webdataset
    from material import jpeg, photo
    from torch.utils.data import DataLoader
    from torchvision import transforms as T

    paths = [str(folder / f"{number}.tar") for number in range(4)]
    for number, path in enumerate(paths):
        with webdataset.TarWriter(path) as shard:
            for key in range(8 * number, 8 * number + 8):
                unused = np.full((8, 8), key, np.uint8)
                shard.write({"__key__": str(key), "jpg": jpeg(photo(key, 64, 48)), "depth.png": unused, "cls": key % 3})

    def build(edit: str) -> Any:
        is_shuffled, urls = edit != "shuffle lost", [*paths[:3], paths[0 if edit == "a shard repeated" else 3]]
        stream = webdataset.WebDataset(urls, shardshuffle=4 * is_shuffled).shuffle(16 * is_shuffled)
        stream = stream.decode("pil", only=["jpg", "cls"] if edit.startswith("only") else None).to_tuple("jpg", "cls")
        stream = stream.map_tuple(T.Compose([T.RandomResizedCrop(32), T.ToTensor()]), int)
        return DataLoader(stream, 4, num_workers=2 * (edit == "two workers"))

    return build


@program({"a batched map": None, "two workers": None}, ["a stricter filter", "shuffle lost"])
def hugging_face_stream(folder: Path) -> Build:
    import datasets
    from torch.utils.data import DataLoader

    rows = datasets.Dataset.from_dict({"text": [f"Line {n} " + "word " * (n % 9) for n in range(96)]})

    def build(edit: str) -> Any:
        stream = rows.to_iterable_dataset(num_shards=4)
        stream = stream if edit == "shuffle lost" else stream.shuffle(seed=0, buffer_size=16, max_buffer_input_shards=1)
        stream = stream.filter(lambda row: len(row["text"]) > (13 if edit == "a stricter filter" else 9))
        if edit == "a batched map":
            stream = stream.map(lambda batch: {"text": [line.lower() for line in batch["text"]]}, batched=True)
        else:
            stream = stream.map(lambda row: {"text": row["text"].lower()})
        return DataLoader(stream, 4, num_workers=2 * (edit == "two workers"))

    return build


@program({"gathered at once": None}, ["targets not shifted", "the last tenth never drawn"])
def get_batch(folder: Path) -> Build:
    import numpy as np
    import torch

    import looptrace

    tokens = np.random.default_rng(0).integers(0, 500, 5000)

    def build(edit: str) -> Any:
        @looptrace.watch
        def batch(split: str) -> Any:
            starts, shift = torch.randint(4400 if "tenth" in edit else 4900, (4,)), edit != "targets not shifted"
            if edit == "gathered at once":
                places = starts.numpy()[:, None] + np.arange(32)
                return torch.from_numpy(tokens[places]), torch.from_numpy(tokens[places + 1])
            x, y = (torch.stack([torch.from_numpy(tokens[n + d : n + d + 32]) for n in starts]) for d in (0, shift))
            return x.to("cpu"), y

        return (batch("train") for _ in range(20))

    return build


@program({"indexed at once": None}, ["only the inputs shuffled", "the last batch lost"])
def watched_generator(folder: Path) -> Build:
    import numpy as np

    import looptrace

    inputs, labels = np.random.default_rng(0).random((100, 16)), np.arange(100) % 7

    def build(edit: str) -> Any:
        @looptrace.watch
        def batches() -> Iterator[Any]:
            order = np.random.permutation(100)
            for start in range(0, 96 if edit == "the last batch lost" else 100, 8):
                rows = order[start : start + 8]
                x = inputs[rows] if edit == "indexed at once" else np.stack([inputs[row] for row in rows])
                yield x, labels[start : start + 8] if edit == "only the inputs shuffled" else labels[rows]

        return batches()

    return build


@program({"more threads": None}, ["scaled twice"])
def grain_dataset(folder: Path) -> Build:
    import grain
    import numpy as np

    rows = list(np.random.default_rng(0).random((48, 16)))

    def build(edit: str) -> Any:
        dataset = grain.MapDataset.source(rows).shuffle(seed=1).random_map(lambda x, rng: x + rng.random(), seed=2)
        dataset = dataset.map(lambda x: x / (4 if edit == "scaled twice" else 2))
        return dataset.to_iter_dataset(grain.ReadOptions(4 if edit == "more threads" else 1, 8)).batch(8)

    return build


@program({"more threads": None}, ["the last rows lost"])
def torchdata_nodes(folder: Path) -> Build:
    import numpy as np
    from torchdata import nodes

    rows = np.random.default_rng(0).random((48, 16))

    def build(edit: str) -> Any:
        source = nodes.IterableWrapper(range(40 if "lost" in edit else 48))
        mapped = nodes.ParallelMapper(source, rows.__getitem__, 4 if edit == "more threads" else 1)
        return nodes.Loader(nodes.Mapper(nodes.Batcher(mapped, 8), np.stack))

    return build
