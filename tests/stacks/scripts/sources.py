"""One DALI source in a worker, and one in the loop's thread."""

import time

import numpy as np
from nvidia.dali import fn, pipeline_def


def far(info):
    time.sleep(0.02)  # far
    return np.zeros(4, np.uint8)


def near(info):
    time.sleep(0.02)  # near
    return np.zeros(4, np.uint8)


@pipeline_def(batch_size=4, num_threads=1, device_id=None, py_num_workers=1, py_start_method="spawn")
def pipeline():
    return fn.external_source(far, batch=False, parallel=True), fn.external_source(near, batch=False)


if __name__ == "__main__":
    pipe = pipeline()
    pipe.build()
    for _ in range(15):
        pipe.run()
