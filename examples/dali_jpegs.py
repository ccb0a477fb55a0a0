"""Python workers read JPEG bytes and DALI decodes them. Trace it with `looptrace run examples/dali_jpegs.py`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from make_jpegs import jpegs
from nvidia.dali import fn, pipeline_def, types

BATCH_SIZE = 32
STEP_S = 0.02  # stands in for a step on a GPU


class Files:
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __call__(self, info: types.SampleInfo) -> tuple[np.ndarray, np.ndarray]:
        if info.iteration >= len(self.paths) // BATCH_SIZE:
            raise StopIteration
        path = self.paths[info.idx_in_epoch]
        return np.fromfile(path, np.uint8), np.array(int(path.parent.name), np.int32)


@pipeline_def(batch_size=BATCH_SIZE, device_id=None, num_threads=1, py_num_workers=3, py_start_method="spawn")
def images_and_labels(paths: list[Path]) -> Any:
    encoded, labels = fn.external_source(Files(paths), num_outputs=2, batch=False, parallel=True)
    images = fn.resize(fn.decoders.image(encoded, device="cpu"), size=[224, 224])
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=128.0, std=64.0), labels


def main() -> None:
    paths = jpegs()
    pipeline = images_and_labels(paths)
    pipeline.build()
    for epoch in range(2):
        seen = 0
        try:
            while True:
                images, _labels = pipeline.run()
                time.sleep(STEP_S)
                seen += len(images)
        except StopIteration:
            pipeline.reset()
        print(f"epoch {epoch}: {seen} images")


if __name__ == "__main__":
    main()
