"""Trains with no looptrace until a file named `attached` appears, and then traces one epoch on the same cluster."""

import os
import time

import ray
from ray_cluster import local_cluster, tell

import looptrace


def download(row):
    time.sleep(0.01)  # the download's line
    return row


with local_cluster(cpus=2):
    rows = ray.data.range(100_000, override_num_blocks=1000).map(download, compute=ray.data.TaskPoolStrategy(size=1))
    for number, _batch in enumerate(rows.iter_batches(batch_size=10)):  # the untraced loop
        if number == 0:
            tell(is_training=True)
        if os.path.exists("attached"):
            break
        time.sleep(0.005)
    with looptrace.trace("run"):
        rows = ray.data.range(400, override_num_blocks=10)
        rows = rows.map(download, compute=ray.data.TaskPoolStrategy(size=1))  # the download is added
        for _batch in rows.iter_batches(batch_size=10):
            time.sleep(0.005)
