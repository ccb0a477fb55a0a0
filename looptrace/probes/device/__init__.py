"""The GPU's side of each wait. CUDA runs ahead of the host, so a loop that waits may have a busy GPU."""

import atexit
import sys
from typing import Any

from looptrace.probes.device import captures
from looptrace.probes.device.choice import jobs_gpu
from looptrace.probes.device.clock import DeviceClock
from looptrace.record import session
from looptrace.record.probe import Probe
from looptrace.record.recorder import Recorder

probe = Probe("the GPU's wait")


def begin_wait(recorder: Recorder, deliveries: int, is_tentative: bool = False) -> bool:
    """Whether there is a device to time it on."""
    if probe.has_failed:
        return False
    try:
        local = recorder.local
        # A job may take up its GPU late, or never, or move to another. So look again at each power of two.
        if (local.device.waits if local.device else deliveries).bit_count() <= 1:
            _follow_the_job(recorder)
        if local.device:
            local.device.begin_wait(is_tentative)
            return True
    except Exception as error:
        probe.fail(error)
    return False


def end_wait(recorder: Recorder, subject: int, epoch: int, batch: int, was_tentative: bool = False) -> None:
    if recorder.local.device and not probe.has_failed:
        probe.attempt(recorder.local.device.end_wait, subject, epoch, batch, was_tentative)


def _follow_the_job(recorder: Recorder) -> None:
    torch: Any = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return
    with captures.lock:
        if not captures.is_under_way(torch):
            present = recorder.local.device and recorder.local.device.index
            if (index := jobs_gpu(torch, present)) != present and index is not None:
                recorder.local.device = DeviceClock(recorder, torch, index)
                _read_at_the_end(recorder.local.device)


def _read_at_the_end(clock: DeviceClock) -> None:
    """Of the process, or of a `trace()` block. Nothing depends on it: waits that stay unread are estimated."""
    atexit.register(read := clock.read_the_rest)
    session.on_stop(lambda: atexit.unregister(read))
    session.on_stop(read)
