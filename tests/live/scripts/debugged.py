"""A short loop with no workers. Usage: debugged.py [breakpoint | suspend]"""

import signal
import sys
import time

import numpy as np
from nvidia.dali import Pipeline, fn

continued = []
signal.signal(signal.SIGCONT, lambda *_: continued.append(True))


def load(info):
    if info.idx_in_epoch == 20:
        print("halfway", flush=True)
        if "breakpoint" in sys.argv:
            breakpoint()
        while "suspend" in sys.argv and not continued:
            time.sleep(0.01)
    return np.array(info.idx_in_epoch)


with Pipeline(2, 1, None) as pipeline:
    pipeline.set_outputs(fn.external_source(load, batch=False))
print("total", sum(pipeline.run()[0].as_array().sum() for _ in range(20)))
