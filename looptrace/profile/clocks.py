"""Lines up the hosts' monotonic clocks, and says how well.

They are lined up through the wall clock. Two things can bound the error: what each kernel knows
from NTP, and a call that all ranks were inside at one moment. The second also corrects it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Alignment:
    offsets: dict[str, int]
    """Per host, what to add to its monotonic clock to get the first host's."""
    uncertainty: int | None = 0
    """The most that a host's times can be out, in ns, against the first host's. None if nothing bounds it."""
    basis: str = "one host"
    """"one host", "ntp", "meeting", or "wall clock" where there is no bound."""


def align(booted: dict[str, int], barriers: dict[str, tuple[int, int]], ntp_error: dict[str, int | None]) -> Alignment:
    """Each argument is by host. See `Launch` for the first two."""
    first, *others = booted
    offsets = {host: booted[host] - booted[first] for host in booted}
    tightest: list[tuple[float, str]] = []
    for host in others:
        bounds = [(float("inf"), "wall clock")]
        ours, theirs = ntp_error.get(first), ntp_error.get(host)
        if ours is not None and theirs is not None:
            bounds.append((ours + theirs, "ntp"))
        if first in barriers and host in barriers:
            (start, end), (its_start, its_end) = barriers[first], barriers[host]
            least, most = start - its_end, end - its_start
            if not least <= offsets[host] <= most:  # the wall clocks are wrong, whatever NTP says
                offsets[host], bounds = end - its_end, []
            bounds.append((max(offsets[host] - least, most - offsets[host]), "meeting"))
        tightest.append(min(bounds))
    bound, basis = max(tightest, default=(0, "one host"))
    return Alignment(offsets, None if basis == "wall clock" else int(bound), basis)
