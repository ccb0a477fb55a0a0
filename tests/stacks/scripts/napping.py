"""Sleeps, in a `trace()` block if it is given that block's options."""

import json
import sys
import time


def nap():
    time.sleep(1.5)  # nap


if len(sys.argv) > 1:
    import looptrace

    with looptrace.trace("run", **json.loads(sys.argv[1])):
        nap()
else:
    nap()
