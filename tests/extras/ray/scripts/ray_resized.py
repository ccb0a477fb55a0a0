"""Pools of one, for --set to enlarge, and a dataset that two threads of this process share."""

import time
from concurrent.futures import ThreadPoolExecutor

import ray
from ray_cluster import local_cluster, tell


def download(row):
    time.sleep(0.02)
    return row


class Embed:
    def __call__(self, batch):
        time.sleep(0.5)
        return batch


def count(iterator):
    return sum(len(batch["id"]) for batch in iterator.iter_batches(batch_size=10))


with local_cluster(cpus=2):
    rows = ray.data.range(160, override_num_blocks=2)
    rows.set_name("actors")
    tell(actors=count(rows.map_batches(Embed, batch_size=10, compute=ray.data.ActorPoolStrategy(size=1))))
    rows.set_name("split")
    splits = rows.map(download, compute=ray.data.TaskPoolStrategy(size=1)).streaming_split(2, equal=True)
    with ThreadPoolExecutor(2) as threads:
        tell(splits=list(threads.map(count, splits)))
