"""Trains on images from Ray Data, whose labels come from a stand-in for a remote service, one task at a time."""

import os
import socket
import tempfile
import time
from pathlib import Path

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0"}

import ray
import synthetic
import torch
from harness import epochs, main, stand_in_step

FIX = {"settings": {"concurrency": 3}}
EXTRA = "ray"


def generate(data: Path) -> None:
    (data / "images").mkdir()
    for number in range(480):
        (data / "images" / f"{number:04}.jpg").write_bytes(synthetic.encoded(synthetic.photo(96, 96), "JPEG"))


def look_up_label(row: dict) -> dict:
    time.sleep(0.02)  # Stands in for a request to a labelling service.
    return {"image": row["image"], "label": int(Path(row["path"]).stem) % 10}


def train(data: Path, fixed: bool) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Ray asks cloud metadata addresses, so start it in a network namespace with only loopback.")
    with tempfile.TemporaryDirectory() as scratch:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
        ray.init("local", num_cpus=4, object_store_memory=200_000_000, **local)
        images = ray.data.read_images(str(data / "images"), size=(64, 64), include_paths=True, override_num_blocks=24)
        images = images.map(look_up_label, compute=ray.data.TaskPoolStrategy(size=3 if fixed else 1))
        for _ in epochs(3):
            for batch in images.iter_torch_batches(batch_size=10, dtypes={"image": torch.float32, "label": torch.long}):
                stand_in_step(batch, milliseconds=70)
        ray.shutdown()


if __name__ == "__main__":
    main(generate, train)
