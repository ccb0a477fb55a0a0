"""Records the stored run of the current format: `python tests/stored/record.py`.

Do this once for each new format version. Runs of earlier versions stay as they are, and must stay readable.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from looptrace import format as fmt
from looptrace.capture.writer import host_label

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


def without_this_machine(content):
    """Each note keeps its length, padded with spaces, so that nothing in the file moves."""

    def rewrite(text):
        note = re.sub(rb'"/[^"]*/([^"/]+)"', rb'"\1"', text)
        note = re.sub(rb'"[\w-]+-(\d+)-[0-9a-f]{6,}(/\d+)"', rb'"stored-\1\2"', note)
        assert len(note) <= len(text)
        return note.ljust(len(text))

    *start, _ = fmt.FILE_HEADER.unpack_from(content)
    body, offset = bytearray(content), 0
    while (offset := body.find(b'{"topic"', offset + 1)) > 0:
        end = offset + fmt.NOTE_LENGTH.unpack_from(body, offset - fmt.NOTE_LENGTH.size)[0]
        body[offset:end] = rewrite(bytes(body[offset:end]))
    fmt.FILE_HEADER.pack_into(body, 0, *start, b"stored")
    return body


if __name__ == "__main__":
    target = HERE / f"format-{fmt.VERSION}" / fmt.CAPTURE_FOLDER
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(JOB)
        subprocess.run([sys.executable, "-m", "looptrace", "run", "-o", "run", "train.py"], cwd=folder, check=True)
        for path in Path(folder, "run", fmt.CAPTURE_FOLDER).glob("*" + fmt.CAPTURE_SUFFIX):
            (target / path.name.replace(host_label(), "stored", 1)).write_bytes(without_this_machine(path.read_bytes()))
