import time

import numpy as np
from nvidia.dali import fn, pipeline_def


def read(info):
    time.sleep(0.01)
    return np.array(info.idx_in_epoch)


@pipeline_def(batch_size=3, num_threads=1, device_id=None, py_num_workers=1, py_start_method="fork")
def numbers():
    return fn.external_source(read, batch=False, parallel=True)


pipeline = numbers()
for _ in range(3):
    pipeline.run()
