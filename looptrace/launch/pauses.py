"""When the job was suspended, as by Ctrl-Z. That time must not be blamed on whatever it interrupted."""

import contextlib
import time

import psutil

_POLL_S = 0.5
_MOST_KEPT = 40  # they must fit in the space that is set aside for the run's ending


class Pauses:
    def __init__(self, job: int) -> None:
        self.job = job
        self._due = 0.0
        self._seen_stopped_at: int | None = None
        self.stretches: list[tuple[int, int]] = []
        """On the monotonic clock. Each lies within the true one."""

    def add(self, start: int, end: int) -> None:
        if self.stretches and start <= self.stretches[-1][1]:
            start = self.stretches.pop()[0]
        if len(self.stretches) < _MOST_KEPT:
            self.stretches.append((start, end))

    def check_if_due(self) -> float:
        """Notices a job that is stopped while we are not. Returns the seconds until the next check."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _POLL_S
            since, self._seen_stopped_at = self._seen_stopped_at, None
            with contextlib.suppress(psutil.Error, OSError):
                if psutil.Process(self.job).status() == psutil.STATUS_STOPPED:
                    self._seen_stopped_at = time.monotonic_ns()
                    if since is not None:
                        self.add(since, self._seen_stopped_at)
        return max(0.0, self._due - time.monotonic())
