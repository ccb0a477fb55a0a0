"""What a thread can be blocked on, in the words that captures and reports use."""

import re

GIL = "the GIL"
LOCK = "a lock"
FILE_LOCK = "a file lock"
SLEEP = "a sleep"
CHILD = "a child process"
PIPE = "a pipe"
SOCKET = "a socket"
SOCKETS_OR_PIPES = "sockets or pipes"
FILE = "a file"
DISK = "the disk"
NETWORK_FILE_SYSTEM = "a network file system"
FUSE_FILE_SYSTEM = "a FUSE file system"
PAGE_FAULT = "a page fault"

OUTSIDE_THE_GIL = "nothing, and without the GIL"
"""In place of those, for a thread that is running native code which has released the GIL."""

# Parts of the names of kernel functions, and what sleeping in one means. The first match counts.
_MEANINGS = (
    ("futex", LOCK),
    ("nanosleep", SLEEP),
    ("pipe|fifo|wait_for_partner", PIPE),
    ("nfs|rpc_|ptlrpc|ceph", NETWORK_FILE_SYSTEM),
    ("fuse|request_wait_answer", FUSE_FILE_SYSTEM),
    ("flock|locks_|fcntl_setlk", FILE_LOCK),
    ("sk_wait|tcp_|inet_|unix_stream|wait_woken", SOCKET),
    ("poll|select", SOCKETS_OR_PIPES),
    ("io_schedule|folio|page|blk_", DISK),
    ("do_wait", CHILD),
)


def meaning_of(kernel_function: str) -> str | None:
    """What a thread waits for if /proc/PID/wchan names this function. None if the name does not say."""
    return next((meaning for pattern, meaning in _MEANINGS if re.search(pattern, kernel_function)), None)
