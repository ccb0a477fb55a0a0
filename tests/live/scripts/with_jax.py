import numpy as np
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.jax import DALIGenericIterator


def counting(info):
    return np.array([info.idx_in_epoch], np.int32)


@pipeline_def(batch_size=4, num_threads=1, device_id=None)
def pipeline():
    return fn.external_source(counting, batch=False)


iterator = DALIGenericIterator(pipeline(), ["data"], size=12, auto_reset=True)
for _ in range(2):
    print([batch["data"].ravel().tolist() for batch in iterator])
