"""DALI's PyTorch iterators. Prints the size of every batch, per epoch."""

import numpy as np
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.pytorch import DALIClassificationIterator, DALIGenericIterator, LastBatchPolicy
from pictures import write_jpegs
from telling import tell

OPTIONS = {"batch_size": 4, "num_threads": 1, "device_id": None}


@pipeline_def(**OPTIONS)
def pictures(name, shard_id=0, num_shards=1):
    encoded, labels = fn.readers.file(
        file_root="pictures", name=name, pad_last_batch=True, shard_id=shard_id, num_shards=num_shards
    )
    return fn.decoders.image(encoded, device="cpu"), labels


@pipeline_def(**OPTIONS)
def sourced(source):
    return fn.external_source(source, batch=False)


def finite(info):
    if info.iteration >= 3:
        raise StopIteration
    return np.array(info.idx_in_epoch)


def sized(info):
    return np.array(info.idx_in_epoch)


def consume(names, iterator, reset=False):
    epochs = []
    for _ in range(2):
        epochs.append([[len(part["data"]) for part in batch] for batch in iterator])
        if reset:
            iterator.reset()
    for number, name in enumerate(names):
        tell(**{name: [[batch[number] for batch in epoch] for epoch in epochs]})


def read(name, pipelines=None, **options):
    return DALIClassificationIterator(pipelines or pictures(name), reader_name=name, **options)


write_jpegs(10)
consume(["partial"], read("partial", auto_reset=True, last_batch_policy=LastBatchPolicy.PARTIAL))
consume(["drop"], read("drop", auto_reset=True, last_batch_policy=LastBatchPolicy.DROP))
consume(["manual"], read("manual"), reset=True)
consume(["implicit"], read("implicit", prepare_first_batch=False))
consume(["finite"], DALIGenericIterator(sourced(finite), ["data"], auto_reset=True))
consume(["sized"], DALIGenericIterator(sourced(sized), ["data"], size=8, auto_reset=True))
shards = [pictures("shard", shard_id=shard, num_shards=2) for shard in range(2)]
consume(["shard 0", "shard 1"], read("shard", shards, auto_reset=True, last_batch_policy=LastBatchPolicy.PARTIAL))


def branching(info):
    return np.array(info.iteration % 3 == 2), np.zeros((4, 4, 3), np.uint8)


@pipeline_def(**OPTIONS, enable_conditionals=True)
def conditional():
    flips, images = fn.external_source(branching, 2, batch=False, layout=["", "HWC"])
    if flips:
        images = fn.flip(images)
    return images


pipeline = conditional()
for _ in range(7):
    pipeline.run()
