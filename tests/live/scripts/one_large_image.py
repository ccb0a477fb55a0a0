"""Each batch has one image far larger than the rest, in a different place."""

import io

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from PIL import Image

LARGE = (2, 11, 12, 23)


def jpeg(side):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (side, side, 3), np.uint8)).save(
        file := io.BytesIO(), "JPEG"
    )
    return np.frombuffer(file.getvalue(), np.uint8)


JPEGS = {False: jpeg(16), True: jpeg(700)}


def source(info):
    return JPEGS[info.idx_in_epoch in LARGE]


@pipeline_def(batch_size=6, num_threads=2, device_id=None, py_num_workers=1, py_start_method="fork")
def pipeline():
    images = fn.decoders.image(fn.external_source(source, batch=False, parallel=True), device="cpu")
    return (
        fn.brightness_contrast(images, brightness=1.1),
        fn.color_space_conversion(images, image_type=types.RGB, output_type=types.YCbCr),
        fn.color_twist(images, hue=10),
        fn.crop_mirror_normalize(images),
        fn.flip(images),
        fn.gaussian_blur(images, window_size=5),
        fn.hsv(images, hue=10),
        fn.resize(images, size=[8, 8]),
        fn.rotate(images, angle=10),
        fn.warp_affine(images, matrix=[1, 0.1, 0, 0, 1, 0]),
    )


images = pipeline()
for _ in range(4):
    images.run()
