"""When a loader is used off the main thread, finds out whether that thread trains or prefetches for another.

`tracker.py` decides, from two kinds of evidence. `observer.py` samples where the other threads are, and `wait_sites.py`
learns where they wait, which works whatever carries the batches. `channels.py` adds exact times if a `queue.Queue` or
a `Future` carries them. None of this starts until a loader is asked for a batch off the main thread.
"""
