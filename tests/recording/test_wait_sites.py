"""Which of a thread's pauses are waits for a batch, judged on constructed sightings."""

import pytest

from looptrace.probes.prefetching.observer import ThreadSample
from looptrace.probes.prefetching.wait_sites import WaitSites

MS = 10**6


def waits(stays, batches_at):
    """`stays` are (place, milliseconds), for each of which the thread sleeps. Returns each batch's wait."""
    places = [(number, place) for number, (place, length) in enumerate(stays) for _ in range(length)]
    samples = [ThreadSample(1, 1000 * number, hash(place), False, True, False) for number, place in places]
    sites, found, last = WaitSites(MS, samples[0]), [], None
    for now, sample in enumerate(samples, 1):
        sites.see(now * MS, sample)
        if now in batches_at or now == len(samples):
            found += [sites.judge([(last * MS, (last + 2) * MS)], False)] if last else []
            sites.meet_batch((last := now) * MS)
    return [round((wait[1] - wait[0]) / MS) if wait else 0 for wait in found]


def test_a_place_that_is_left_as_each_batch_comes_is_a_wait():
    assert waits([("get", 30), ("step", 10)] * 5, range(30, 200, 40)) == pytest.approx([30] * 5, abs=1)


def test_a_step_during_which_batches_come_is_not():
    assert waits([("step", 30), ("log", 10)] * 5, range(15, 200, 40)) == [0] * 5


def test_nor_is_it_when_once_it_happens_to_end_just_after_one():
    assert waits([("step", 30), ("log", 10)] * 5, [15, 55, 95, 150, 175]) == [0] * 5
