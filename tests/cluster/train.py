"""Two ranks over gloo, started by any launcher. Usage: train.py [lightning | ray]"""

import os
import socket
import sys
import tempfile
import time

import torch
from torch import distributed
from torch.utils.data import DataLoader

SAMPLES = 64


class Records:
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        time.sleep(0.005)
        return torch.ones(2)


def loader():
    return DataLoader(Records(), 4, num_workers=1, multiprocessing_context="fork")


def train():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    for batch in loader():
        model(batch).sum().backward()


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "use_distributed_sampler"), False)
    trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=1, num_nodes=2, max_epochs=1, **quiet)
    trainer.fit(Model(), loader())


def with_ray():
    import ray
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Ray asks cloud metadata addresses, so start it in a network namespace with only loopback.")
    with tempfile.TemporaryDirectory() as scratch:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
        ray.init("local", num_cpus=3, object_store_memory=100_000_000, **local)
        TorchTrainer(
            train, scaling_config=ScalingConfig(num_workers=2), run_config=RunConfig(storage_path=os.getcwd())
        ).fit()
        ray.shutdown()


def by_hand():
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
    else:
        rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["SLURM_PROCID"])
        distributed.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous", rank=rank, world_size=2)
    train()
    distributed.destroy_process_group()


if __name__ == "__main__":
    {"lightning": with_lightning, "ray": with_ray}.get(sys.argv[-1], by_hand)()
