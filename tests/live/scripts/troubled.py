"""Three epochs, with trouble after the first. Usage: troubled.py (torch | dali) [block] [fill [free] | delete PATH]

With `block`, it traces itself into disk/run.
"""

import contextlib
import multiprocessing
import os
import shutil
import sys
import time
import zlib

import numpy as np

import looptrace

multiprocessing.set_start_method("fork")  # no longer the default in Python 3.14

BATCH, BATCHES = 4, 40


class Numbers:
    def __len__(self):
        return BATCH * BATCHES

    def __getitem__(self, index):
        time.sleep(0.001)
        return np.array([index])


def load(info):
    if info.iteration >= BATCHES:
        raise StopIteration
    return Numbers()[info.idx_in_epoch]


def torch_epochs():
    import torch

    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(
        Numbers(), BATCH, shuffle=True, num_workers=2, persistent_workers="persistent" in sys.argv
    )
    while True:
        yield [batch.tolist() for batch in loader]


def dali_epochs():
    from nvidia.dali import Pipeline, fn

    with Pipeline(BATCH, 2, None, seed=0, py_num_workers=2) as pipeline:
        pipeline.set_outputs(fn.external_source(load, batch=False, parallel=True) + fn.random.uniform())
    while True:
        batches = []
        with contextlib.suppress(StopIteration):
            while True:
                batches.append(pipeline.run()[0].as_array().tolist())
        pipeline.reset()
        yield batches


def make_trouble():
    if "delete" in sys.argv:
        shutil.rmtree(sys.argv[-1])
    if "fill" in sys.argv:
        with open("disk/filler", "wb", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(4096))


with looptrace.trace("disk/run") if "block" in sys.argv else contextlib.nullcontext():
    for epoch, batches in zip(range(3), {"torch": torch_epochs, "dali": dali_epochs}[sys.argv[1]](), strict=False):
        print(len(batches), zlib.crc32(repr(batches).encode()))
        if epoch == 0:
            make_trouble()
    if "free" in sys.argv:
        os.remove("disk/filler")
sys.exit(3)
