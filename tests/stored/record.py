"""Records the stored runs of the current format: `python tests/stored/record.py`.

Do this once for each new format version. Runs of earlier versions stay as they are, and must stay readable.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from looptrace import format as fmt
from looptrace.format.layout import capture_files
from looptrace.launch import job

HERE = Path(__file__).parent
JOB = """
import time
import numpy as np
from nvidia.dali import fn, pipeline_def
from torch.utils.data import DataLoader
from torchvision.transforms import v2

class Squares:
    def __len__(self):
        return 24
    def __getitem__(self, index):
        time.sleep(0.002)
        return v2.ToImage()(np.zeros((4, 4, 3), np.uint8))

def source(info):
    return np.zeros((16, 16, 3), np.uint8)

@pipeline_def(batch_size=4, num_threads=2, device_id=None, py_num_workers=1)
def pipeline():
    return fn.resize(fn.external_source(source, batch=False, parallel=True, layout="HWC"), size=[8, 8])

list(DataLoader(Squares(), 4, num_workers=2))
pipe = pipeline()
for _ in range(3):
    pipe.run()
"""
LONG_JOB = """
from torch.utils.data import DataLoader

for _ in range(2):
    list(DataLoader(range(3001), 8, collate_fn=list))
"""
STEM = re.compile(rb"[\w-]+-(\d+)-[0-9a-f]{3,}([0-9a-f]{4})")


def renamed(text):
    return STEM.sub(rb"stored-\1-\2", text)


def without_this_machine(content):
    """Each note keeps its length, padded with spaces, so that nothing in the file moves."""

    def rewrite(text):
        note = re.sub(rb'"/[^"]*/([^"/]+)"', rb'"\1"', text)
        note = renamed(note)
        assert len(note) <= len(text)
        return note.ljust(len(text))

    *start, _ = fmt.FILE_HEADER.unpack_from(content)
    body, offset = bytearray(content), 0
    while (offset := body.find(b'{"topic"', offset + 1)) > 0:
        end = offset + fmt.NOTE_LENGTH.unpack_from(body, offset - fmt.NOTE_LENGTH.size)[0]
        body[offset:end] = rewrite(bytes(body[offset:end]))
    fmt.FILE_HEADER.pack_into(body, 0, *start, b"stored")
    return body


def record(name, script, budget):
    target = HERE / name / fmt.CAPTURE_FOLDER
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        (train := Path(folder, "train.py")).write_text(script)
        ending = job.run(job.Job([sys.executable, str(train)], "train", budget=budget), Path(folder, "run"), print)
        assert ending.status == 0
        for path in capture_files(ending.folder):
            (target / renamed(path.name.encode()).decode()).write_bytes(without_this_machine(path.read_bytes()))


if __name__ == "__main__":
    record(f"format-{fmt.VERSION}", JOB, budget=10**9)
    record(f"format-{fmt.VERSION}-past-its-budget", LONG_JOB, budget=70_000)
