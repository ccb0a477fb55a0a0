"""Counts the signals that it gets, until a moment after the first."""

import collections
import os
import signal
import sys
import time

from telling import tell

heard = collections.Counter()
listen, wake = os.pipe()
os.set_blocking(wake, False)
signal.set_wakeup_fd(wake)  # one byte a delivery, even if Python would run the handler only once
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"):
    signal.signal(signal.Signals[name], lambda *_: None)
tell(pid=os.getpid())
numbers = os.read(listen, 1)
time.sleep(0.7)
os.write(wake, b"\0")
numbers += os.read(listen, 64)[:-1]
tell(heard=[signal.Signals(number).name for number in numbers])
sys.exit(5)
