"""One rank's loader ran out while others still had batches, and they wait for it in their next step."""

from typing import NamedTuple

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.packages import short_place
from looptrace.profile.evidence import LastStep
from looptrace.profile.loader import LoaderProfile, once_per_loader

ORDER = 6

# How many further batches a rank may take before it needs the others. It may be accumulating gradients, or be ahead of
# its GPU. A rank that fails without first hanging is weaker evidence, so it must have failed at once.
_MOST_BEFORE_A_HANG, _MOST_BEFORE_AN_ERROR = 64, 2
_AT_ONCE_S, _SLACK_S = 5.0, 2.0


class _Stuck(NamedTuple):
    loader: LoaderProfile
    step: LastStep


def find(case: Case) -> Finding | None:
    loader = case.loader
    short, stuck = _short_and_stuck(loader.ranks[0]) if len(loader.ranks) > 1 else ([], [])
    if not stuck:
        return None
    (first, step), (start, end) = stuck[0], stuck[0].step.window
    seconds, offset = (end - start) / 1e9, first.shift - loader.shift
    ran_out, waiting = sorted(x.rank for x in short), sorted(x.loader.rank for x in stuck)
    batches, is_all_recorded = _batches(short[0]), not short[0].later.batches
    in_last_epoch = f" in all, with {short[0].epochs[-1].batches:,} in its last epoch"
    in_all = words.when(short[0].epoch_count > 1 and is_all_recorded, in_last_epoch)
    where = f" at {short_place(*step.place)}" if step.place else ""
    fate = f"was stuck in that step{where} for {words.duration(seconds)}" if step.has_hung else "failed in that step"
    return Finding(
        "uneven-ranks",
        f"{words.ranks(ran_out).capitalize()} ran out of data after {words.count(batches, 'batch')}{in_all}, "
        f"but {words.ranks(waiting)} had more. Rank {first.rank} took batch {_batches(first):,} and {fate}. A step "
        "that needs every rank cannot end once one has left the loop.",
        "Give every rank the same number of batches: stop all at the smallest count, for example with "
        "itertools.islice(loader, steps), or repeat the shorter shards. With DistributedDataParallel you can instead "
        "put the loop inside `with model.join():`.",
        {"ran_out": ran_out, "stuck": waiting, "batches": batches, "seconds": seconds},
        seconds if step.has_hung else None,
        (start + offset, end + offset),
        is_fatal=True,
        reason="the ranks had different numbers of batches, and one waited in vain for another",
    )


def _batches(loader: LoaderProfile) -> int:
    return loader.batches + loader.later.batches


@once_per_loader
def _short_and_stuck(loader: LoaderProfile) -> tuple[list[LoaderProfile], list[_Stuck]]:
    """The ranks that ran out first, and those that never got past the next few steps."""
    ended = [each for each in loader.ranks if each.epochs and each.epochs[-1].exhausted and not each.later.batches]
    if any(each.last_step and each.last_step.was_left_behind for each in loader.ranks):
        ended = [each for each in loader.ranks if each.epochs and not each.last_step]
    fewest = min(map(_batches, ended), default=0)
    short = [each for each in ended if _batches(each) == fewest]
    steps = (_Stuck(each, each.last_step) for each in loader.ranks if each.last_step and short)
    return short, sorted((each for each in steps if _waits_for(short[0], *each)), key=lambda each: each.loader.rank)


def _waits_for(short: LoaderProfile, loader: LoaderProfile, step: LastStep) -> bool:
    """A job that ended well was not stuck, however long its last step was."""
    launch, further, (start, end) = loader.launch, _batches(loader) - _batches(short), step.window
    apart = abs(start + loader.shift - short.epochs[-1].end - short.shift) / 1e9
    is_at_the_same_time = step.was_left_behind or apart <= _SLACK_S + 2 * further * step.usual
    if launch is None or further < 1 or not is_at_the_same_time:
        return False
    if step.has_hung:
        return further <= _MOST_BEFORE_A_HANG and bool(launch.failure or launch.stopped or launch.ended is None)
    has_failed_at_once = bool(launch.failure) and end - start < _AT_ONCE_S * 1e9 and not loader.epochs[-1].exhausted
    return further <= _MOST_BEFORE_AN_ERROR and has_failed_at_once
