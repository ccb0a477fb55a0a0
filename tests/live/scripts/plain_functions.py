"""Loaders that are no library's, in a script that knows nothing of looptrace."""

import sys
import time
import traceback

import numpy as np
from readers import Reader
from telling import tell


def get_batch(rows=16):
    time.sleep(0.02)
    if not rows:
        raise KeyError(rows)
    return np.zeros((rows, 3)), np.zeros(rows)


def evaluate():
    return [len(get_batch(5)[0]) for _ in range(9)]


seen = []
for _ in range(40):
    seen.append(len(get_batch()[0]))
    time.sleep(0.005)
tell(trained=seen, evaluated=evaluate(), read=[batch["x"].tolist() for _ in range(2) for batch in Reader(6)])
tell(is_traced_line_by_line=sys.gettrace() is not None)
try:
    get_batch(0)
except KeyError:
    tell(error=traceback.format_exc())
