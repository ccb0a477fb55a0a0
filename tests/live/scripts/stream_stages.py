"""Streams of Hugging Face datasets, WebDataset and litdata, each with one costly stage.

It tells all that tracing must leave alone: what each loader gave, what each stream pickles to, and how it resumes.
"""

import gc
import hashlib
import os
import pickle
import sys
import time
import traceback

import datasets
import litdata
import pyarrow
import pyarrow.parquet
import webdataset
from PIL import Image
from telling import tell
from torch.utils.data import ChainDataset, DataLoader, IterableDataset

ROWS = 240
datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0.3
gc.disable()  # A full collection would be the costliest thing in whichever stage it fell.


def burn(seconds=0.004):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(500))


def double(row):
    return {"twice": 2 * row["n"]}


def is_even(row):
    burn()
    return row["n"] % 2 == 0


def augment(sample):
    burn()
    return sample


def is_third(sample):
    return sample["cls"] % 3 == 0


def label(item):
    burn()
    return item["n"]


def fail(row):
    raise ValueError("a bad row")


def write():
    for shard in range(2):
        pyarrow.parquet.write_table(pyarrow.table({"n": range(shard, ROWS, 2)}), f"{shard}.parquet")
    with webdataset.ShardWriter("%d.tar", maxcount=ROWS // 2, verbose=0) as writer:
        for number in range(ROWS):
            writer.write({"__key__": str(number), "cls": number})
    os.mkdir("chunks")
    cache = litdata.streaming.Cache("chunks", chunk_size=40)
    for number in range(ROWS):
        cache[number] = {"n": number, "image": Image.new("RGB", (8, 8))}
    cache.done()
    cache.merge()


def table():
    return datasets.IterableDataset.from_parquet(["0.parquet", "1.parquet"], cache_dir="cache")  # reads rows


def rows():
    stream = table().map(double)  # doubles
    stream = stream.filter(is_even)  # filters
    return stream.shuffle(0, buffer_size=10)  # shuffles


def shards():
    stream = webdataset.WebDataset("{0..1}.tar", shardshuffle=False, seed=0)  # reads shards
    stream = stream.decode()  # decodes
    stream = stream.map(augment)  # augments
    return stream.select(is_third).to_tuple("cls")  # selects


def chunks():
    return litdata.StreamingDataset("chunks", transform=label)  # reads chunks


class BuiltLate(IterableDataset):
    def __iter__(self):
        tables = table().with_format("arrow")
        yield from tables.filter(lambda rows: [True, False] * 5, batched=True, batch_size=10)  # late


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()


def load(name, loader):
    tell(**{name: digest(list(loader))})


def resume():
    stream = table().map(double).batch(4)
    batches = iter(DataLoader(stream, None))
    before, state = [next(batches) for _ in range(5)], stream.state_dict()
    stream.load_state_dict(state)
    tell(
        state=state,
        resumed=digest([before, list(stream)]),
        fingerprint=datasets.fingerprint.Hasher.hash(rows()._ex_iterable),
    )
    tell(
        pickles=[
            digest(pickle.dumps(each)) for each in (rows()._ex_iterable, shards().pipeline[-3:], chunks().transform)
        ]
    )
    try:
        list(DataLoader(table().map(fail)))
    except ValueError:
        tell(traceback=traceback.format_exc())


def main():
    load("rows", DataLoader(rows(), 4))  # rows, in the loop
    load("forked rows", DataLoader(rows(), 4, num_workers=1))  # rows, forked
    load("shards", DataLoader(shards(), 4))  # shards, in the loop
    load("forked shards", DataLoader(shards(), 4, num_workers=2))  # shards, forked
    load("chunks", DataLoader(chunks(), 4))  # chunks, in the loop
    load("forked chunks", litdata.StreamingDataLoader(chunks(), batch_size=4, num_workers=2))  # chunks, forked
    load("late", DataLoader(BuiltLate(), 4, num_workers=1, collate_fn=len))  # built in the worker
    everything = ChainDataset([rows(), shards(), chunks()])
    load("spawned", DataLoader(everything, None, num_workers=1, multiprocessing_context="spawn"))  # all, spawned
    resume()


def with_changed_library():
    """As a later version might, it keeps a filter's function under another name."""
    stream = table().map(double).filter(is_even)
    del stream._ex_iterable.mask_function
    load("rows", DataLoader(stream, 4))


if __name__ == "__main__":
    if not os.path.exists("chunks"):
        write()
    with_changed_library() if sys.argv[1:] else main()
