"""Samples the stacks of every Python thread in a job, from a thread of the launcher."""

import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterable

from looptrace.capture.control import Control
from looptrace.capture.writer import Writer
from looptrace.stacks import refusals
from looptrace.stacks.pace import Pace
from looptrace.stacks.processes import Family
from looptrace.stacks.records import StackWriter
from looptrace.stacks.scheduling import wake_promptly

_LATEST_S = 0.05  # a round that is later than this was held up, as by Ctrl-Z, and cannot speak for all that time
_PATIENCE_S = 2.0


class StackSampler:
    def __init__(
        self, capture: str, control: Control, root: int, leave_out: int, others: Callable[[], Iterable[int]]
    ) -> None:
        self._control = control
        self._writer = Writer(capture, control)
        self._records = StackWriter(self._writer, control.budget.size)
        self._family = Family(root, leave_out, others, self._records.tree)
        self._has_read_some = self._has_explained = False
        self._running = threading.Lock()  # a lock's timed wait costs much less than an Event's
        self._thread = threading.Thread(target=self._run, name="stacks", daemon=True)

    def start(self) -> None:
        if not os.path.exists("/proc/self/task"):
            self._explain(refusals.NO_PROC)
            return
        self._running.acquire()
        # The thread inherits this mask, which leaves every signal to the launcher's main thread.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._thread.start()
        except RuntimeError as error:
            self._explain(f"No Python stacks were read, because looptrace could not start a thread ({error}).")
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        if self._thread.is_alive():
            self._running.release()
            self._thread.join(_PATIENCE_S)

    def _run(self) -> None:
        try:
            wake_promptly()
            self._sample_until_stopped()
            if self._family.last_failure and not self._has_read_some:
                self._explain(refusals.explain(self._family.last_failure, has_read_some=False))
        except Exception as error:  # whatever goes wrong here, the rest of the run is recorded
            self._explain(f"Python stacks stopped being read, because of a fault in looptrace: {error!r}.")

    def _sample_until_stopped(self) -> None:
        control, family = self._control, self._family
        last, spent, interval = time.monotonic(), time.thread_time(), 0.001
        pace = Pace(last, self._records.records_per_e_fold)
        while not (self._running.acquire(timeout=interval) or control.budget.spent_at or control.closed):
            now = time.monotonic()
            family.refresh(now)
            records = self._sample(min(now - last, 2 * interval + _LATEST_S))
            if family.has_lasting_failure and family.last_failure:
                self._explain(refusals.explain(family.last_failure, self._has_read_some))
            last, before, spent = now, spent, time.thread_time()
            interval = pace.interval(now, control.first_batch / 1e9 or None, spent - before, records)

    def _sample(self, elapsed_s: float) -> int:
        """Returns the number of stacks written. Idle threads are sampled in few rounds, and count for more."""
        weight, draw, count = round(elapsed_s * 1e9), random.random(), 0
        for process in self._family.processes.values():
            for thread in list(process.threads.values()):
                if (stride := thread.stride) * draw >= 1:
                    continue
                now = time.monotonic_ns()
                if sample := thread.sample():
                    self._records.write(now, weight * stride, thread.pid, thread.tid, sample)
                    count += 1
                elif thread.has_gone:
                    del process.threads[thread.tid]
        self._has_read_some |= count > 0
        return count

    def _explain(self, reason: str) -> None:
        if not self._has_explained:
            self._has_explained = True
            self._writer.note("no-stacks", reason=reason)
