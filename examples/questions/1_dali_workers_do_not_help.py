"""Threads help and workers do not. Why? And which thread handles a sample?

looptrace run examples/questions/1_dali_workers_do_not_help.py
"""

import sys
from pathlib import Path

import numpy as np
from nvidia.dali import fn, pipeline_def, types

sys.path.append(str(Path(__file__).parents[1]))
from make_jpegs import jpegs

BATCH_SIZE = 32


class Files:
    def __init__(self) -> None:
        self.paths = jpegs()

    def __call__(self, sample: types.SampleInfo) -> tuple[np.ndarray, np.ndarray]:
        if sample.iteration >= len(self.paths) // BATCH_SIZE:
            raise StopIteration
        path = self.paths[sample.idx_in_epoch]
        return np.fromfile(path, np.uint8), np.array([int(path.parent.name)])


@pipeline_def(batch_size=BATCH_SIZE, device_id=None, num_threads=1, py_num_workers=4, py_start_method="spawn")
def pipeline() -> tuple[object, object]:
    encoded, labels = fn.external_source(Files(), num_outputs=2, batch=False, parallel=True)
    return fn.crop(fn.decoders.image(encoded, device="cpu"), crop=[224, 224]), labels


if __name__ == "__main__":
    from nvidia.dali.plugin.pytorch import DALIClassificationIterator  # here, so that workers skip torch

    batches = DALIClassificationIterator(pipeline(), auto_reset=True)
    for _epoch in range(3):
        for (batch,) in batches:
            batch["label"].sum()
