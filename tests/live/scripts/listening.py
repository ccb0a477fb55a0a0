"""Counts the signals that it gets, until a moment after the last. Usage: listening.py [SIGNAL...]"""

import os
import signal
import sys
import time

from telling import tell

listen, wake = os.pipe()
os.set_blocking(wake, False)
signal.set_wakeup_fd(wake)  # one byte a delivery, even if Python would run the handler only once
for name in sys.argv[1:] or ("SIGINT", "SIGTERM"):
    signal.signal(signal.Signals[name], lambda *_: None)
tell(pid=os.getpid())
numbers = b""
while len(numbers) < max(1, len(sys.argv[1:])):
    numbers += os.read(listen, 1)
time.sleep(0.7)
os.write(wake, b"\0")
numbers += os.read(listen, 64)[:-1]
tell(heard=[signal.Signals(number).name for number in numbers])
sys.exit(5)
