"""A parallel source that feeds a resize on two operator threads."""

import numpy as np
from nvidia.dali import fn, pipeline_def


def image(sample):
    return np.zeros((64, 64, 3), np.uint8)


@pipeline_def(batch_size=8, num_threads=2, device_id=None, py_num_workers=2, py_start_method="fork")
def resized():
    return fn.resize(fn.external_source(image, batch=False, parallel=True, layout="HWC"), size=(256, 256))


pipeline = resized()
pipeline.build()
for _ in range(12):
    pipeline.run()
