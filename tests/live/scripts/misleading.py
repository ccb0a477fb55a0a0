"""Loaders whose figures are easy to get wrong. Usage: misleading.py ranks|unbatched|jax|permuted"""

import os
import sys
import time

import numpy as np
from telling import tell

import looptrace


def ranks():
    from torch.utils.data import DataLoader

    class Shards:
        def __len__(self):
            return 800

        def __getitem__(self, index):
            if os.environ["RANK"] == "0":
                time.sleep(0.005)  # from a disk
            else:
                time.sleep(0.005)  # from the network
            return index

    os.environ.update(WORLD_SIZE="2", RANK="1" if (child := os.fork()) else "0")
    list(DataLoader(Shards(), 8))
    if child:
        os.wait()


def unbatched():
    from torch.utils.data import DataLoader, IterableDataset

    class Batches(list):
        pass

    class Pictures(list):
        pass

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(10))

    list(
        DataLoader(
            Batches([(np.zeros((32, 8)), np.zeros(32))] * 20), None, num_workers=1, multiprocessing_context="fork"
        )
    )
    list(DataLoader(Pictures([(np.zeros((3, 8, 8)), 1)] * 20), None))
    began, _ = time.monotonic(), looptrace.metrics()
    list(DataLoader(Stream(), 8, num_workers=1, multiprocessing_context="fork"))
    time.sleep(0.5)
    tell(streamed=looptrace.metrics()["looptrace/samples_per_second"] * (time.monotonic() - began))


def jax():
    import jax

    def Unused():
        time.sleep(0.01)
        return np.zeros((4, 2))

    def Used():
        return Unused()

    if (child := os.fork()) == 0:
        for _ in range(30):
            looptrace.watch(Unused)()
        os._exit(0)
    os.waitpid(child, 0)
    for _ in range(30):
        jax.numpy.sin(looptrace.watch(Used)())


def permuted():
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=4, device_id=None, num_threads=2, seed=1)
    def mixed_up():
        images = fn.external_source(lambda _: np.zeros((32, 32, 3), np.uint8), batch=False, layout="HWC")
        others = fn.permute_batch(images, indices=fn.batch_permutation(no_fixed_points=True))
        return fn.resize(images, size=[8, 8]), fn.gaussian_blur(fn.flip(others), window_size=3)

    pipeline = mixed_up()
    for _ in range(5):
        pipeline.run()


globals()[sys.argv[1]]()
