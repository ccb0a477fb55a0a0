"""Decodes and crops JPEGs in a DALI pipeline that was given one thread."""

from pathlib import Path

import synthetic
from harness import epochs, main, stand_in_step
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.pytorch import DALIGenericIterator

FIX = {"settings": {"num_threads": 2}}


def generate(data: Path) -> None:
    for product in ("bag", "boot", "coat", "hat"):
        (data / product).mkdir()
        jpeg = synthetic.encoded(synthetic.photo(400, 300), "JPEG")
        for number in range(160):
            (data / product / f"{number}.jpg").write_bytes(jpeg)


@pipeline_def
def products(root: str) -> tuple[object, object]:
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="files")
    images = fn.random_resized_crop(fn.decoders.image(jpegs), size=192)
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=128.0, std=64.0), labels


def train(data: Path, fixed: bool) -> None:
    threads = 2 if fixed else 1
    pipeline = products(str(data), batch_size=16, num_threads=threads, device_id=None)
    loader = DALIGenericIterator(pipeline, ["image", "label"], reader_name="files", prepare_first_batch=False)
    for _ in epochs(3):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)
        loader.reset()


if __name__ == "__main__":
    main(generate, train)
