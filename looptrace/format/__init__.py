"""The capture format: all that recording and reading share. See docs/capture-format.md.

record/native/records.h repeats the layouts that the C++ writes.
"""

import os
from enum import IntEnum, IntFlag
from struct import Struct
from typing import Any, Literal

VERSION = 2
MAGIC = b"LOOPTRC\0"
SEGMENT_MAGIC = b"LTSG"

CAPTURE_FOLDER = "capture"
CAPTURE_SUFFIX = ".ltc"
CONTROL_FILE = "control"
SCRATCH_FOLDER = "scratch"  # inside the capture folder, for what only a running job needs
SIZES_SUFFIX = ".sizes"
PROFILE_FILE = "profile.msgpack"
SUMMARY_FILE, TRACE_FILE, REPORT_FILE = OUTPUTS = "summary.json", "trace.json", "report.html"

# Ends the file name of each wrapper's code. A warning's `stacklevel` passes over any frame whose name has these words.
WRAPPER_MARK = " (skipped by warnings, like importlib._bootstrap)"

# magic, version, pid, monotonic ns, Unix ns at the same moment, host
FILE_HEADER = Struct("<8sIIqq96s")
# magic, stream, size in bytes with this header
SEGMENT_HEADER = Struct("<4sIq48x")

# An event's second half is written when it begins, with the thread id last: zero marks an empty slot.
# Its first fields are written when it ends, with the outcome last: zero marks an event still open.
EVENT_FIELDS = {
    "cpu": "q",
    "queued": "q",
    "end": "q",
    "count": "i",
    "outcome": "H",
    "kind": "H",
    "start": "q",
    "value": "q",
    "subject": "I",
    "epoch": "i",
    "batch": "i",
    "tid": "I",
}
EVENT = Struct("<" + "".join(EVENT_FIELDS.values()))
EVENT_END = Struct("<qqqiH")
EVENT_VALUE_OFFSET = 40
EVENT_BATCH_OFFSET = 56

READING_FIELDS = {"time": "q", "value": "q", "pid": "i", "tid": "i", "gauge": "q"}
READING = Struct("<" + "".join(READING_FIELDS.values()))

# One sampled stack. It names its innermost frame, which may be replaced in place by a deeper one.
STACK_FIELDS = {"time": "q", "weight": "q", "pid": "i", "tid": "i", "stack": "I", "blocked_on": "H", "state": "H"}
STACK = Struct("<" + "".join(STACK_FIELDS.values()))
STACK_ID, STACK_ID_OFFSET = Struct("<I"), 24

# A node in the tree of frames. Ids count up from 1, and an outermost frame's parent is zero.
FRAME_FIELDS = {"parent": "I", "function": "I", "line": "i", "id": "I"}
FRAME = Struct("<" + "".join(FRAME_FIELDS.values()))

NOTE_LENGTH = Struct("<q")

UNKNOWN = -1


def loader_name(note: dict[str, Any]) -> str:
    """What people see a loader called, from its note."""
    purpose = f", {note['purpose']}" if note.get("purpose") else ""
    return f"{note['title']} ({os.path.basename(note['file'])}:{note['line']}{purpose})"


class Shared(IntEnum):
    """Word positions in the control file, which all of a run's processes map. Times are zero until they happen."""

    CLOSED = 1
    FIRST_BATCH = 2
    LIMIT_REACHED = 3
    WRITE_ERRNO = 4
    BUDGET = 5
    USED = 6
    THINNED_AT = 7
    SPENT_AT = 8
    WRITE_FAILED_AT = 9
    STACK_READER = 10  # the pid of the watcher behind trace(), which each process must allow to read it
    HASH_KEY = 11  # random, and zero again once the run is closed
    STOP = 12  # how far --stop-after has got, as a `Stop`
    HAS_SHORT_BATCH = 13  # a worker has published the size of a batch that is not the size that was asked for
    OPTIONS = 16  # JSON, to the end of the file


class Stop(IntEnum):
    """The steps of --stop-after."""

    NOT_YET = 0
    HOLD = 1  # each loop is to hold still as it next asks for a batch
    INTERRUPTED = 2


class Stream(IntEnum):
    """What a segment of a file holds."""

    EVENTS = 1
    SAMPLES = 2
    NOTES = 3
    READINGS = 4
    STACKS = 5
    FRAMES = 6


class Kind(IntEnum):
    """What an event times."""

    WAIT = 1
    STEP = 2
    PREPARE = 3
    SAMPLER = 4
    DISPATCH = 5
    FETCH = 6
    SERIALIZE = 7
    SEND = 8
    RECEIVE = 9
    PIN = 10
    SPAWN = 11
    WORKER = 12
    WORKER_INIT = 13
    SHUTDOWN = 14
    BUILD = 15
    FEED = 16
    COLLECT = 17
    OUTPUT = 18
    PYTHON_FUNCTION = 19
    OPERATOR = 20
    OPERATOR_SETUP = 21
    OPERATOR_TASK = 22
    DECODE = 23
    READ = 24
    READER_WAIT = 25
    SPAN = 26
    RESET = 27
    TRANSFORM = 28
    THREAD = 29
    THREAD_TASK = 30
    CALL = 31
    PUT = 32
    TAKE = 33
    DEVICE_WAIT = 34
    STREAM_STAGE = 35
    SAVE_STATE = 36


class Outcome(IntEnum):
    OPEN = 0
    DONE = 1
    EXHAUSTED = 2
    RAISED = 3
    SEEN_IN_PART = 4  # it began before `attach` came, or went on after it left


class State(IntEnum):
    """What a thread was doing when its stack was sampled."""

    RUNNING = 1
    BLOCKED = 2
    WAITING_FOR_GIL = 3
    WAITING_FOR_CORE = 4
    GC = 5


class Block(IntEnum):
    """Word positions in a block: the samples of one fetch, in 64-bit words."""

    SIZE = 0
    LAYOUT = 1
    PROCESS_CPU = 2
    COLLATE_START = 3
    STAMPS = 4  # SIZE + 1 clock readings; sample i runs from stamp i to stamp i + 1


class Layout(IntFlag):
    """What follows a block's stamps, in this order."""

    INDICES = 1
    DATASET_INDICES = 2
    TEXT_KEYS = 4  # a length in bytes, then a JSON list
    DETAILED = 8  # nothing follows: the fetch was slowed by --detail


class Tally(IntEnum):
    """Word positions in a tally: what one loader did after the budget was spent."""

    BATCHES = 0
    SAMPLES = 1
    WAITING = 2
    ELAPSED = 3


class StageTally(IntEnum):
    """Word positions in the totals of a stream's stage.

    Each time is four words: in all, off a core, queued for one, and the longest single piece of it.
    """

    ELEMENTS = 0
    IN_FETCH = 1  # its own time on the thread that fetches
    ON_THREADS = 5  # its own time on other threads
    BETWEEN = 9  # what such a thread spent outside any stage, before each element that this one was asked for
    HELPED = 13  # its part of the time for which at least one such thread was inside a stage
    SIZE = 14


StageRole = Literal["read", "decode", "map", "filter", "other"]


class Gauge(IntEnum):
    """What a reading measures. Times are nanoseconds and sizes are bytes."""

    THREAD_CPU = 1
    THREAD_QUEUED = 2
    CPU = 3
    RESIDENT = 4
    PRIVATE = 5
    MINOR_FAULTS = 6
    DISK_READ = 7
    READ = 8
    THREADS = 9
    DESCRIPTORS = 10
    CORES = 11
    MACHINE_BUSY = 12
    MACHINE_STOLEN = 13
    MEMORY_AVAILABLE = 14
    SHM_USED = 15
    THROTTLED = 16
    SHARED_DIRTY = 17
    BLOCKED_IN = 18  # the id of a subject that names the kernel function, or zero while running
    GPU_BUSY = 19  # per cent; the reading's thread id is the GPU's index plus one
    QUOTA_USED = 20  # by all that is under the same CPU quota
