"""A loader that is used off the main thread: does that thread train, or prefetch for another? And who waits, when?

`tracker.py` decides, from two kinds of evidence. `observer.py` and `wait_sites.py` watch what the other threads do, which
works whatever carries the batches. `channels.py` adds exact times where that is a `queue.Queue` or a `Future`.
None of this starts until a loader is asked for a batch off the main thread.
"""
