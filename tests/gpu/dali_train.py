"""JPEGs decoded by DALI's mixed backend, and resized on the GPU."""

import io

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from PIL import Image

Image.fromarray(np.random.default_rng(0).integers(0, 255, (1200, 1600, 3), np.uint8)).save(jpeg := io.BytesIO(), "JPEG")
ENCODED = np.frombuffer(jpeg.getvalue(), np.uint8)


@pipeline_def(batch_size=16, num_threads=1, device_id=0)
def pipeline():
    encoded = fn.external_source(lambda info: ENCODED, batch=False)
    return fn.resize(fn.decoders.image(encoded, device="mixed", hw_decoder_load=0), size=[64, 64])


weights = torch.ones(3, device="cuda")
for (batch,) in DALIGenericIterator(pipeline(), ["images"], size=16 * 40):
    (batch["images"] * weights).sum().item()
