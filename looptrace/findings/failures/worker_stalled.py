"""A sample never finished loading."""

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.format import kernel

ORDER = 2

_AFTER_A_FORK = (
    "A lock that another thread held when the worker was forked is never released: create locks, clients and "
    "thread pools inside the worker, or use spawn."
)


def find(case: Case) -> Finding | None:
    stuck, hang = [fetch for fetch in case.loader.unfinished if fetch.has_hung], case.loader.hang
    if not stuck:
        return None
    fetch = min(stuck, key=lambda fetch: fetch.last_progress)
    seconds, is_on_a_lock = (
        (fetch.end - fetch.last_progress) / 1e9,
        kernel.meaning_of(fetch.blocked_in or "") == kernel.LOCK,
    )
    message = f"{fetch.label.capitalize()} (pid {fetch.pid}) spent {words.duration(seconds)} {fetch.doing}, "
    message += "and never finished."
    if fetch.blocked_in:
        message += f" It was blocked in the kernel's {fetch.blocked_in}{words.when(is_on_a_lock, ', which is a lock')}."
    if fetch.stack:
        message += f" Its Python stack ends in {fetch.stack[0].strip()}."
    where = {"worker_id": fetch.worker_id, "pid": fetch.pid, **fetch.address}
    return Finding(
        "worker-stalled",
        message,
        _AFTER_A_FORK if is_on_a_lock else "Load that sample with no workers, and give its reads a timeout.",
        {**where, "seconds": seconds, "blocked_in": fetch.blocked_in, "stack": fetch.stack},
        hang.seconds if hang else None,
        (fetch.last_progress, fetch.end),
        is_fatal=hang is not None,
        reason="the job hung, waiting for a sample",
    )
