import io

import numpy as np
from nvidia.dali import fn, pipeline_def
from PIL import Image

Image.fromarray(np.random.default_rng(0).integers(0, 255, (800, 800, 3), np.uint8)).save(jpeg := io.BytesIO(), "JPEG")


@pipeline_def(batch_size=8, num_threads=2, device_id=None)
def pipeline():
    encoded = fn.external_source(lambda info: np.frombuffer(jpeg.getvalue(), np.uint8), batch=False)
    return fn.decoders.image(encoded, device="cpu")


decoder = pipeline()
for _ in range(30):
    decoder.run()
