"""Datasets of many shapes on one cluster. What it prints must be the same traced and untraced."""

import hashlib
import itertools
import re
import time
import traceback

import numpy as np
import ray
from ray import cloudpickle
from ray.data._internal.logical.optimizers import get_execution_plan
from ray.data.collate_fn import NumpyBatchCollateFn
from ray_cluster import local_cluster, tell


def download(row):
    time.sleep(0.02)  # the download's line
    return {"id": row["id"], "x": np.full(4, row["id"], np.float32)}


def is_even(row):
    return row["id"] % 2 == 0


def twice(row):
    return [row, row]


class Embed:
    def __call__(self, batch):
        until = time.thread_time() + 0.1
        any(time.thread_time() > until for _ in itertools.count())  # the actor's line
        return batch


class Pad(NumpyBatchCollateFn):
    def __call__(self, batch):
        time.sleep(0.04)  # the collate's line
        return int(batch["id"].sum())


def corrupt(row):
    raise ValueError("a corrupt row")


def slow_after_the_first(batch):
    time.sleep(0 if batch["id"][0] < 20 else 30)
    return batch


def named(name, dataset):
    dataset.set_name(name)
    return dataset


def ids(batches):
    return sorted(int(each) for batch in batches for each in batch["id"])


def with_tasks():
    ray.data.range(3, override_num_blocks=3).map(download).take_all()  # This starts Ray's workers.
    rows = ray.data.range(240, override_num_blocks=6)  # the read is added
    rows = named("tasks", rows.map(download, compute=ray.data.TaskPoolStrategy(size=1)))  # the download is added
    seconds = 0
    for _ in range(2):
        tell(tasks=ids(rows.iter_torch_batches(batch_size=20)))  # the loop over tasks
        seconds += rows.get_stats_summary().operators_stats[0].wall_time.sum
    tell(timed_by_ray=seconds)


def with_an_actor():
    rows = ray.data.range(240, override_num_blocks=12).filter(is_even).flat_map(twice)
    rows = rows.map_batches(Embed, batch_size=None, compute=ray.data.ActorPoolStrategy(size=1))  # the actor is added
    tell(actor=ids(named("actor", rows).iter_batches(batch_size=16)))


def with_what_is_stored():
    stored = named("collate", ray.data.range(200, override_num_blocks=4).materialize())
    tell(collated=sum(stored.iter_torch_batches(batch_size=5, collate_fn=Pad())), taken=len(stored.take(7)))
    tell(rows=sum(row["id"] for row in named("rows", stored.limit(50)).iter_rows()) > 0)


def with_a_shuffle():
    rows = named("shuffle", ray.data.range(40, override_num_blocks=4).map(download).random_shuffle(seed=1))
    tell(shuffled=ids(rows.iter_batches(batch_size=4)))


def with_a_failure():
    try:
        list(named("failure", ray.data.range(4, override_num_blocks=1).map(corrupt)).iter_batches())
    except Exception as error:
        text = "".join(traceback.format_exception(error))
        tell(traceback=re.findall(r'File ".*/(\w+\.py)", line (\d+)', text), error=type(error).__name__)


def leaving_early():
    rows = ray.data.range(80, override_num_blocks=8)
    rows = named("early", rows.map_batches(slow_after_the_first, compute=ray.data.TaskPoolStrategy(size=1)))
    batches = iter(rows.iter_batches(batch_size=5, prefetch_batches=0))
    tell(kind=type(batches).__name__, first=len(next(batches)["id"]))
    time.sleep(3)
    del batches
    tell(is_stopped=rows._current_executor._shutdown)


def pickles():
    """A dataset goes to a split's coordinator, and each operator's transformer goes to the workers."""
    rows = ray.data.range(8).map(download).map_batches(Embed, concurrency=1)
    transformer = get_execution_plan(rows._logical_plan)[0].dag._map_transformer
    sent = cloudpickle.dumps((rows, rows.iterator(), transformer, rows.iter_batches()))
    steps = cloudpickle.dumps([sorted(vars(each)) for each in (rows, *rows._logical_plan.dag.post_order_iter())])
    tell(names_looptrace=b"looptrace." in sent, pickled_bytes=len(sent), steps=hashlib.sha1(steps).hexdigest())


with local_cluster(cpus=3):
    pickles()
    with_tasks()
    with_an_actor()
    with_what_is_stored()
    with_a_shuffle()
    with_a_failure()
    leaving_early()
