"""Read, decode and resize on DALI's own threads, under each executor. Usage: operators.py [late]"""

import contextlib
import hashlib
import os
import sys

from nvidia.dali import __version__, fn, pipeline_def
from pictures import write_jpegs
from telling import tell

import looptrace

EXECUTORS = {
    "dynamic": {"exec_dynamic": True},
    "legacy": {"exec_dynamic": False},
    "synchronous": {"exec_dynamic": False, "exec_async": False, "exec_pipelined": False},
}
decoders = fn.experimental.decoders if __version__.startswith("1.") else fn.decoders  # those that mark each image


@pipeline_def(batch_size=4, num_threads=2, device_id=None, seed=1, prefetch_queue_depth=1)
def pictures(name):
    encoded, _ = fn.readers.file(file_root="pictures", random_shuffle=True, name=name)
    images = decoders.image(encoded, device="cpu")
    large = fn.resize(images, size=[32, 32])  # first resize
    small = fn.resize(large, size=[8, 8])  # second resize
    flipped = fn.flip(small, horizontal=fn.random.coin_flip())
    return flipped, fn.brightness(large, brightness=0.5), fn.brightness(small, brightness=2.0)


def thread_names():
    names = {}
    for tid in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{tid}/comm") as comm:
            names[tid] = comm.read().strip()
    return names


def consume(name, pipeline):
    digest = hashlib.sha256()
    for _ in range(5):
        digest.update(pipeline.run()[0].as_array().tobytes())
    tell(**{name: digest.hexdigest()})


write_jpegs(8)
pipelines = {name: pictures(name, **options) for name, options in EXECUTORS.items()}
if "late" in sys.argv:
    pipelines["dynamic"].run()
    with looptrace.trace("run"):
        consume("dynamic", pipelines["dynamic"])
    consume("after", pipelines["dynamic"])
else:
    for name, pipeline in pipelines.items():
        consume(name, pipeline)
    if (child := os.fork()) == 0:
        os._exit(3)
    tell(child=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), threads=thread_names())
