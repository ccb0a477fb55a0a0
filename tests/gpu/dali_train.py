"""JPEGs decoded and resized by DALI, once with each number of threads. It prints the truths as train.py does.

Usage: dali_train.py mixed|cpu THREADS...
"""

import json
import random
import struct
import sys
import time
import zlib

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.pytorch import DALIGenericIterator

BATCH_SIZE, BATCHES, SIDE = 8, 60, 640


def noisy_jpeg():
    """There may be no library that writes one. With these Huffman tables, any byte below 16 is a whole coefficient."""

    def segment(marker, body):
        return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body

    one_code_of_four_bits = bytes([0, 0, 0, 1, *[0] * 12, 4])
    header = segment(0xDB, bytes([0, *[2] * 64]))
    header += segment(0xC0, struct.pack(">BHHB", 8, SIDE, SIDE, 3) + bytes([1, 0x11, 0, 2, 0x11, 0, 3, 0x11, 0]))
    header += segment(0xC4, b"\x00" + one_code_of_four_bits) + segment(0xC4, b"\x10" + one_code_of_four_bits)
    header += segment(0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0]))
    coefficients = bytearray(random.Random(0).choices(range(16), k=3 * SIDE * SIDE))
    coefficients[::64] = bytes([15, 15, 15, 0, 0, 0]) * (SIDE * SIDE // 128)  # each block's mean goes up, then down
    return b"\xff\xd8" + header + coefficients + b"\xff\xd9"


ENCODED = np.frombuffer(noisy_jpeg(), np.uint8)


@pipeline_def(batch_size=BATCH_SIZE)
def pipeline(backend):
    encoded = fn.external_source(lambda info: ENCODED, batch=False)
    options = {"hw_decoder_load": 0} if backend == "mixed" else {}
    return fn.resize(fn.decoders.image(encoded, device=backend, **options), size=[64, 64])


def train(backend, threads):
    weights = torch.ones(3, device="cuda" if backend == "mixed" else "cpu")
    built = pipeline(backend, num_threads=threads, device_id=0 if backend == "mixed" else None)
    totals, times = [], []
    for (batch,) in DALIGenericIterator(built, ["images"], size=BATCH_SIZE * BATCHES):
        totals.append((batch["images"] * weights).sum().item())
        times.append(time.monotonic())
    rate = BATCH_SIZE * (len(times) - 5) / (times[-1] - times[4])  # the first few were loaded as it started
    return {"rate": rate, "checksum": zlib.crc32(repr(totals).encode()), "loss": totals[-1]}


if __name__ == "__main__":
    for number, word in enumerate(sys.argv[2:]):
        print(json.dumps({f"MixedDecoder:{word}" if number else "MixedDecoder": train(sys.argv[1], int(word))}))
