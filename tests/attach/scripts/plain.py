"""plain.py LOAD_MS STEP_MS: a loop with no loader, on the standard library alone."""

import sys
import time


def get_batch():
    time.sleep(int(sys.argv[1]) / 1000)  # the loading


print("training", flush=True)
while True:
    get_batch()
    time.sleep(int(sys.argv[2]) / 1000)
