"""The job's side of --stop-after: a loop pauses as it asks for a batch, until the launcher interrupts it there."""

import time

from looptrace.format import Shared, Stop
from looptrace.record.recorder import Recorder

_POLL_S = 0.01
_SIGNAL_PATIENCE_S = 1.0  # a launcher such as torchrun takes a moment to pass the signal on


def wait_for_interrupt(recorder: Recorder, is_the_loop: bool) -> None:
    """A thread that only prefetches pauses too. The note says so, since the loop may then still be in a step."""
    start = time.monotonic_ns()
    recorder.shared["loop_is_held"] = is_the_loop or recorder.shared.get("loop_is_held", False)
    recorder.note("held", start=start, end=None, is_the_loop=recorder.shared["loop_is_held"])
    try:
        while recorder.flags[Shared.STOP] != Stop.INTERRUPTED and not recorder.control.closed:
            time.sleep(_POLL_S)
        time.sleep(_SIGNAL_PATIENCE_S)
    finally:
        recorder.note("held", start=start, end=time.monotonic_ns(), is_the_loop=False)
