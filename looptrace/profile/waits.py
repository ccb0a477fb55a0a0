"""What a moment of the loop's wait can be charged to, and the role that each of those belongs to."""

START_UP = "starting workers"
SHUT_DOWN = "stopping workers"
SET_UP = "starting the epoch"
SAMPLER = "sampler"
RUNNING = "loading: running"
QUEUED = "loading: waiting for a core"
LOADING_BLOCKED = "loading: blocked"
UNFINISHED = "loading: never finished"
HAND_OFF = "hand-off from the worker"
RECEIVING = "receiving"
PINNING = "pinning"
SERIAL_SOURCE = "source in the loop's thread"
FEEDING = "feeding the pipeline"
OPERATORS = "operators"
RELAYING = "the prefetching thread's own work"
OVERHEAD = "the library's own work"
UNEXPLAINED = "unexplained"

ROLES = {
    "startup": (START_UP, SHUT_DOWN),
    "setup": (SET_UP,),
    "sampler": (SAMPLER,),
    "loading": (RUNNING, QUEUED, LOADING_BLOCKED, UNFINISHED),
    "transfer": (HAND_OFF, RECEIVING, PINNING, FEEDING),
    "source": (SERIAL_SOURCE,),
    "operators": (OPERATORS,),
    "overhead": (OVERHEAD, RELAYING),
    "unexplained": (UNEXPLAINED,),
}

OFF_CPU = "off the CPU"
"""Without /proc, waiting for a core cannot be told from being blocked, and this stands for both."""

HARDLY_WAITS = 0.1
"""A loop that waits for less than this share of its time is not held up by its loader."""

FEWEST_BATCHES = 8
"""Fewer batches than this are too few to judge a loader by."""
