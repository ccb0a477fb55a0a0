"""A hang that lies in no sample: in a sampler, a worker's start, an operator, or a batch that was lost."""

from looptrace import words
from looptrace.findings.failures import worker_died, worker_stalled
from looptrace.findings.finding import Case, Finding

ORDER = 3

_PLACES = {"sampler": "The sampler", "worker_init": "A call to {init}", "operator": "An operator", "pin": "Pinning"}


def find(case: Case) -> Finding | None:
    hang = case.loader.hang
    if not hang or hang.paused > hang.seconds / 2 or worker_stalled.find(case) or worker_died.find(case):
        return None
    where = f" {_PLACES[hang.inside].format(**case.loader.phrases)} never finished." if hang.inside else ""
    return Finding(
        "loop-stalled",
        f"The loop waited {words.duration(hang.seconds)} for a batch that never came.{where}",
        "The timeline and its stacks show what each thread was doing meanwhile.",
        {"seconds": hang.seconds, "in": hang.inside},
        hang.seconds,
        hang.window,
        is_fatal=True,
        reason="the job hung, waiting for a batch",
    )
