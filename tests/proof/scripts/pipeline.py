"""A DALI pipeline with a parallel source and an unseeded random operator, and one that is fed by hand."""

import sys

import numpy as np
from nvidia.dali import fn, pipeline_def


def source(info):
    if info.idx_in_epoch >= 16:
        raise StopIteration
    return np.arange(12, dtype=np.float32).reshape(2, 2, 3) + info.idx_in_epoch


@pipeline_def(batch_size=4, num_threads=2, device_id=None, py_num_workers=int(sys.argv[1]))
def augmented():
    return fn.flip(
        fn.external_source(source, batch=False, parallel=True, layout="HWC"), horizontal=fn.random.coin_flip()
    )


@pipeline_def(batch_size=1, num_threads=1, device_id=None, prefetch_queue_depth=1)
def by_hand():
    return fn.external_source(name="x")


pipeline = augmented()
pipeline.start_py_workers()
for _ in range(4):
    pipeline.run()
by_hand().run(x=[np.zeros(1)])
