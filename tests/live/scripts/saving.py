"""A job that is nearly always in the middle of a save. Usage: saving.py WHO_SAVES"""

import os
import queue
import sys
import threading
import time

from torch.utils.data import DataLoader

WHO = sys.argv[1]


def save(path, seconds):
    with open(path, "w") as file:
        for _ in range(4):
            file.write("part\n")
            file.flush()
            time.sleep(seconds / 4)


def save_in_shards(count):
    """The index is empty until the last shard is written."""
    open("index.saved", "w").close()
    for number in range(count):
        save(f"{number}.saved", 0.6)
        time.sleep(0.3)
    save("index.saved", 0)


class Cached:
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if WHO == "workers":
            save(f"{index}.saved", 0.1)
        return index


def prefetched(batches):
    ready = queue.SimpleQueue()
    free = threading.Semaphore(2)
    threading.Thread(target=lambda: [free.acquire() and ready.put(batch) for batch in batches], daemon=True).start()
    while True:
        yield ready.get()
        free.release()


if WHO == "rank" and os.fork() == 0:  # another rank, which asks for batches while the first one saves
    for _ in DataLoader(Cached()):
        time.sleep(0.01)

loader = (
    DataLoader(Cached(), num_workers=2, multiprocessing_context="fork") if WHO == "workers" else DataLoader(Cached())
)
saver = None
try:
    for _ in prefetched(loader) if WHO == "prefetched" else loader:
        if WHO == "thread" and not (saver and saver.is_alive()):
            (saver := threading.Thread(target=save, args=("last.saved", 0.8), daemon=True)).start()
        elif WHO == "shards" and not (saver and saver.is_alive()):
            (saver := threading.Thread(target=save_in_shards, args=(4,), daemon=True)).start()
        elif WHO in ("loop", "rank", "prefetched"):
            save("last.saved", 0.8)
        time.sleep(0.001)
except KeyboardInterrupt:
    if WHO == "handler":
        save_in_shards(14)
