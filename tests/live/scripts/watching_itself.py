"""Watches for stalls from inside a sample, so that the order of events is certain. Usage: [suspended]"""

import sys
import time
from pathlib import Path

from torch.utils.data import DataLoader

import looptrace
from looptrace.format import layout
from looptrace.observe.live.stalls import StallWatch
from looptrace.record.control import Control
from looptrace.record.writer import Writer


class Slow:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        capture, pauses, began = layout.records(Path("run")), [], time.monotonic_ns()
        watch = StallWatch(capture, 1.0, Writer(str(capture), Control(str(capture))), print, pauses)
        time.sleep(1.1)
        time.sleep(watch.check_if_due())
        if "suspended" in sys.argv:
            pauses.append((began, time.monotonic_ns()))
        watch.check_if_due()
        return index


with looptrace.trace("run"):
    list(DataLoader(Slow()))
