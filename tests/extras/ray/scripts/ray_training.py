"""Two ranks of Ray Train share one dataset, whose executor is in a third process."""

import os
import time

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer
from ray_cluster import local_cluster


def download(row):
    time.sleep(0.02)  # the download's line
    return row


def train():
    shard = ray.train.get_dataset_shard("train")
    for _ in range(2):
        for _batch in shard.iter_torch_batches(batch_size=10):
            time.sleep(0.005)


with local_cluster(cpus=5):
    rows = ray.data.range(240, override_num_blocks=12)
    rows = rows.map(download, compute=ray.data.TaskPoolStrategy(size=1))  # the download is added
    configs = {"scaling_config": ScalingConfig(num_workers=2), "run_config": RunConfig(storage_path=os.getcwd())}
    TorchTrainer(train, datasets={"train": rows}, **configs).fit()
