"""Ties a GPU's timer to the host's clock.

CUDA gives the time between two events, but not when either completed. And the GPU has a crystal of its own, which gains
or loses up to a tenth of a millisecond a second, so one offset would not hold for long.
"""

_MOST_DRIFT = 500e-6  # several times a crystal's, since NTP bends the host's clock too


class Offset:
    """What to add to a reading of the GPU's timer to get the host's time. All times are nanoseconds."""

    def __init__(self, host: int, reading: int) -> None:
        self.value = host - reading
        self.measured_at = host

    def not_before(self, host: int, reading: int) -> None:
        """The timer showed this reading no sooner than this time."""
        self.value = max(self.value, host - reading)

    def not_after(self, host: int, reading: int) -> None:
        self.value = min(self.value, host - reading)

    def measure(self, host: int, reading: int) -> None:
        """The event was recorded at this time on a stream that seemed idle, where it completes within microseconds.

        If it took longer than drift can explain, something held it up after all, and it is passed over.
        """
        if host - reading >= self.value - _MOST_DRIFT * abs(host - self.measured_at):
            self.value, self.measured_at = host - reading, max(host, self.measured_at)
