"""Thirty steps, fed through a deep queue. Usage: queued.py left-waiting|endless|peeks|clears"""

import itertools
import queue
import sys
import threading
import time

import looptrace

WAY = sys.argv[1]


def load():
    for number in itertools.count():
        time.sleep(60 if WAY == "left-waiting" and number == 30 else 0.002)
        yield [number] * 16


batches, ready = looptrace.watch(load()), queue.Queue(20)
if WAY == "peeks":
    next(batches)
threading.Thread(target=lambda: [ready.put(batch) for batch in batches], daemon=True).start()
for step in range(10**6 if WAY == "endless" else 30):
    ready.get()
    time.sleep(0.05)
    if WAY == "clears" and step == 10:
        while not ready.full():
            time.sleep(0.01)
        with ready.mutex:
            ready.queue.clear()
            ready.not_full.notify()
time.sleep(3 * (WAY == "left-waiting"))
