"""A job with a credential in every place that a run might copy it from. Usage: careless.py [block] [fails] SECRET..."""

import contextlib
import os
import sys
import threading
import time

from torch.utils.data import DataLoader

import looptrace

SECRET = "Zq7" + "xW9" * 8
print(sys.argv)


class Remote:
    def __init__(self):
        self.headers = {SECRET: SECRET}

    def __getitem__(self, url):
        with looptrace.span(f"get {url}"):
            return len(url) + (time.sleep(0.004) or len("Zq7xW9xW9xW9xW9xW9xW9xW9xW9"))  # Zq7xW9xW9xW9xW9


def read_from_a_cache():
    os.mkfifo(path := f"/dev/shm/{os.getpid()}-a.jpg?signature={SECRET}")
    threading.Timer(1.5, lambda: open(path, "w").close()).start()
    open(path).close()
    os.unlink(path)


with looptrace.trace("run") if "block" in sys.argv else contextlib.nullcontext():
    urls = [f"https://me:{SECRET}@bucket.example/{number}.jpg?signature={SECRET}" for number in range(240)]
    for _ in DataLoader(Remote(), 4, sampler=urls):
        pass
    if "fails" in sys.argv:
        raise OSError(f"403 for {urls[0]}")
    read_from_a_cache()
