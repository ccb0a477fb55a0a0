"""Samples the stacks of every Python thread in a job, from a thread of the launcher."""

import os
import random
import threading
import time
from collections.abc import Callable, Iterable

from looptrace.observe.stacks import refusals
from looptrace.observe.stacks.pace import Pace
from looptrace.observe.stacks.processes import Family
from looptrace.observe.stacks.records import StackWriter
from looptrace.observe.stacks.scheduling import wake_promptly
from looptrace.observe.stacks.threads import Thread
from looptrace.record.control import Control
from looptrace.record.writer import Writer
from looptrace.threads import start_without_signals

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
        try:
            start_without_signals(self._thread)
        except RuntimeError as error:
            self._explain(f"No Python stacks were read, because looptrace could not start a thread ({error}).")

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
        pace, due = Pace(last, self._records.records_per_e_fold), list[Thread]()
        while not self._running.acquire(timeout=interval):
            # First of all. On a busy machine we have taken some thread's core, which soon changes what they all do.
            family.find_visitors(last)
            for thread in due:
                thread.look()
            now = time.monotonic()
            if control.budget.spent_at or control.closed:
                return
            records = self._write(due, round(1e9 * min(now - last, 2 * interval + _LATEST_S)))
            family.refresh(now)
            if family.has_lasting_failure and family.last_failure:
                self._explain(refusals.explain(family.last_failure, self._has_read_some))
            draw = random.random()
            due = [thread for thread in family.threads() if thread.stride * draw < 1 and not thread.has_gone]
            last, before, spent = now, spent, time.thread_time()
            interval = pace.interval(now, control.first_batch / 1e9 or None, spent - before, records)

    def _write(self, threads: list[Thread], elapsed: int) -> int:
        """Returns the number of stacks. Idle threads are sampled in few rounds, and then count for more."""
        count = 0
        for thread in threads:
            weight = elapsed * thread.stride
            if sample := thread.sample():
                self._records.write(thread.time, weight, thread.pid, thread.tid, sample)
                count += 1
        self._has_read_some |= count > 0
        return count

    def _explain(self, reason: str) -> None:
        if not self._has_explained:
            self._has_explained = True
            self._writer.note("no-stacks", reason=reason)
