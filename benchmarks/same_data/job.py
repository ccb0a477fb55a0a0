"""The traced job: one program as it is, and then with each edit, each in a process of its own.

Those are forked, so that the libraries are imported only once, and then seeded afresh as a new Python would be.
"""

import importlib
import itertools
import json
import multiprocessing
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
from catalogue import ORIGINAL, PROGRAMS, Build

MOST_BATCHES = 200


def train(build: Build, edit: str) -> None:
    random.seed()
    np.random.seed()
    torch.seed()
    loader = build(edit)
    for _ in range(2):
        for _ in itertools.islice(loader, MOST_BATCHES):
            pass


def main(module: str, name: str, folder: str) -> int:
    importlib.import_module(module)
    torch.set_num_threads(1)
    build, pids = PROGRAMS[name].prepare(Path(folder)), {}
    for edit in (ORIGINAL, *(each.name for each in PROGRAMS[name].edits)):
        process = multiprocessing.get_context("fork").Process(target=train, args=(build, edit))
        process.start()
        process.join()
        if process.exitcode:
            return 1
        pids[edit] = process.pid
    Path(folder, "pids.json").write_text(json.dumps(pids))
    return 0


if __name__ == "__main__":
    os.environ.update(
        HF_HUB_OFFLINE="1", NO_ALBUMENTATIONS_UPDATE="1", YOLO_OFFLINE="1", TOKENIZERS_PARALLELISM="false"
    )
    sys.exit(main(*sys.argv[1:]))
