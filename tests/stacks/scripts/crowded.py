"""Four busy processes on one core."""

import os
import time

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
children = [os.fork(), os.fork()]
end = time.monotonic() + 2
while time.monotonic() < end:  # spins
    pass  # spins
