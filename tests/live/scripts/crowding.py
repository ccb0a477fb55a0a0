"""Workers that sleep, or four to a core that compute. Usage: crowding.py (sleep | compute) [block]"""

import contextlib
import os
import sys
import time

import numpy as np
from nvidia.dali import Pipeline, fn

import looptrace

WORKERS = 2 if "sleep" in sys.argv else 4 * min(os.cpu_count(), 4)


def load(info):
    if "sleep" in sys.argv:
        time.sleep(0.01)
    else:
        done = time.thread_time() + 0.005
        while time.thread_time() < done:
            pass
    return np.array(info.idx_in_epoch)


with looptrace.trace("run") if "block" in sys.argv else contextlib.nullcontext():
    with Pipeline(2 * WORKERS, 1, None, py_num_workers=WORKERS) as pipeline:
        pipeline.set_outputs(fn.external_source(load, batch=False, parallel=True))
    for _ in range(30):
        pipeline.run()
