"""Much of the job went by before its first batch."""

from dataclasses import replace

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.findings.worker_start import where_it_goes, why_slow_to_start
from looptrace.profile.loader import LoaderProfile

ORDER = 5

_MUCH, _NOTICEABLE, _LEAST_S = 0.25, 0.1, 1.0


def find(case: Case) -> Finding | None:
    found = filter(None, (_in_the_first_batch(case.loader), _before_loading_begins(case.loader)))
    costliest = max(found, key=lambda finding: finding.cost_seconds or 0, default=None)
    return costliest and replace(costliest, is_paid_once=True)


def _in_the_first_batch(loader: LoaderProfile) -> Finding | None:
    """If every epoch's workers pay it again, it is part of `worker-startup`."""
    first = loader.first_use
    if not first or first.recurs or first.waited < max(_NOTICEABLE * loader.job_seconds, _LEAST_S):
        return None
    once = "It was paid once, and is no part of the cost of a sample."
    if loader.epoch_count == 1 and (loader.is_stream or not loader.model.keeps_workers()):
        once = "It is no part of the cost of a sample, though another epoch may pay it again."
    advice = "Do that work once, save the result beside the data, and load it from there."
    if loader.is_stream:
        advice = (
            "If the stream reads and drops records to resume, save its position with the checkpoint and seek to it. "
            "If it builds something, build that once and save it."
        )
    return Finding(
        "slow-start",
        f"The loop waited {words.duration(first.waited)} longer for its first batch than for the others."
        f"{where_it_goes(first)} {once}",
        advice,
        {"seconds": first.waited, "in": "the first batch"},
        first.waited,
        first.window,
        first.place,
    )


def _before_loading_begins(loader: LoaderProfile) -> Finding | None:
    dataset = loader.phrases["dataset"]
    if not loader.batches or (loader.launch and loader.launch.is_excerpt):
        return None
    least, share = max(_MUCH * loader.job_seconds, _LEAST_S), f"of the job's {words.duration(loader.job_seconds)}"
    seconds, window = loader.own_code_at_start
    if seconds >= least:
        return Finding(
            "slow-start",
            f"Before the first batch, the main process spent about {words.duration(seconds)} {share} in the code of "
            f"this loader's {dataset} or sampler, where no worker helps.",
            "Work it out once and save it beside the data, such as the lengths or labels that a sampler needs.",
            {"seconds": seconds, "in": dataset},
            seconds,
            window,
        )
    seconds, window = loader.first_worker_start
    if seconds < least:
        return None
    why, advice = why_slow_to_start(loader)
    workers = round(loader.worker_processes / max(1, loader.generations))
    return Finding(
        "slow-start",
        f"Starting {words.count(workers, 'worker')} took {words.duration(seconds)} {share}.{why}",
        f"{advice} It is paid once, so it matters less in a longer job.",
        {"seconds": seconds, "in": "starting workers"},
        seconds,
        window,
    )
