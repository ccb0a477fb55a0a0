"""A plain iterator feeds DALI, and no setting makes it faster. Where does the time go?

looptrace run examples/questions/3_dali_fed_by_an_iterator.py
"""

import time
from collections.abc import Iterator

import numpy as np
from nvidia.dali import fn, pipeline_def


def camera() -> Iterator[list[np.ndarray]]:
    while True:
        time.sleep(0.03)  # reading frames
        yield [np.zeros((270, 480, 3), np.uint8)] * 4


@pipeline_def(batch_size=4, device_id=None, num_threads=2, py_num_workers=4)
def pipeline() -> object:
    frames = fn.external_source(camera(), batch=True, layout="HWC")
    return fn.normalize(fn.crop(fn.resize(frames, size=[128, 192]), crop=[112, 112]), mean=115.0, stddev=57.0)


if __name__ == "__main__":
    pipe = pipeline()
    pipe.build()
    for _step in range(80):
        pipe.run()
