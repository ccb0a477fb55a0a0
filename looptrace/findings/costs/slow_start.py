"""Much of the job went by before its first batch."""

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.findings.worker_start import why_slow_to_start

ORDER = 5

_MUCH, _LEAST_S = 0.25, 1.0


def find(case: Case) -> Finding | None:
    loader, dataset = case.loader, case.loader.phrases["dataset"]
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
