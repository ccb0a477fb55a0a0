"""Like torchrun, starts a rank in a session of its own. Also a plain child, and a helper that is to outlive it."""

import os
import signal
import sys
import time

from telling import tell

import looptrace


def start(name, has_own_session):
    is_ready, ready = os.pipe()
    if pid := os.fork():
        os.read(is_ready, 1)
        return pid
    if has_own_session:
        os.setsid()
    if name == "rank":
        with looptrace.span("training"):
            pass
    signal.signal(signal.SIGALRM, lambda *_: (tell(heard=name), time.sleep(0.5), sys.exit()))
    os.write(ready, b".")
    time.sleep(120)
    sys.exit()


tell(pid=os.getpid(), child=start("child", False), rank=start("rank", True), helper=start("helper", True))
time.sleep(120)
