"""However large or long the job, the sampler keeps to its share of a core and of the disk."""

import pytest

from looptrace.observe.stacks.pace import ALLOWANCE_S, Pace

DAY = 86_400


def acted_out(seconds, cost_s, threads):
    """The CPU time and the records of a job whose rounds all cost the same."""
    pace, now, rounds = Pace(0, 20_000), 0, 0
    while (now := now + pace.interval(now, 3 if now > 3 else None, cost_s, threads)) < seconds:
        rounds += 1
    return rounds * cost_s, rounds * threads


@pytest.mark.parametrize("seconds", [5, 60, 3600])
@pytest.mark.parametrize("threads", [1, 8, 500])
def test_cpu_time(seconds, threads):
    cost_s = 100e-6 * (1 + threads)
    assert acted_out(seconds, cost_s, threads)[0] <= 0.01 * seconds + ALLOWANCE_S + 10 * cost_s


@pytest.mark.parametrize("threads", [1, 500])
def test_a_month_takes_a_few_megabytes(threads):
    assert acted_out(30 * DAY, 1e-6, threads)[1] < 300_000
