"""A sample never finished loading."""

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.format import kernel

ORDER = 2

_AFTER_A_FORK = (
    "A lock that another thread held when the worker was forked is never released: create locks, clients and "
    "thread pools inside the worker, or use spawn."
)
_BY_WHAT_BLOCKED_IT: dict[str | None, str] = {
    kernel.LOCK: _AFTER_A_FORK,
    kernel.SLEEP: "If it sleeps between attempts, limit their number, and raise the last error.",
}
_LOOPING = (
    "Load that sample with no workers, and press Ctrl-C to see the loop. If it retries or draws another sample, limit "
    "the attempts and then raise an error."
)


def find(case: Case) -> Finding | None:
    stuck, hang = [fetch for fetch in case.loader.unfinished if fetch.has_hung], case.loader.hang
    if not stuck:
        return None
    fetch = min(stuck, key=lambda fetch: fetch.last_progress)
    seconds, blocked_on = (fetch.end - fetch.last_progress) / 1e9, kernel.meaning_of(fetch.blocked_in or "")
    message = f"{fetch.label.capitalize()} (pid {fetch.pid}) spent {words.duration(seconds)} {fetch.doing}, "
    message += (
        "and had not finished when looptrace stopped watching." if case.loader.watching else "and never finished."
    )
    advice = _BY_WHAT_BLOCKED_IT.get(blocked_on, "Load that sample with no workers, and give its reads a timeout.")
    if fetch.running_on is not None:
        message, advice = f"{message} {words.looping_on(fetch.running_on)}", _LOOPING
    elif fetch.blocked_in:
        meaning = words.when(blocked_on in _BY_WHAT_BLOCKED_IT, f", which is {blocked_on}")
        message += f" It was blocked in the kernel's {fetch.blocked_in}{meaning}."
    if fetch.stack and not fetch.running_on:
        message += f" Its Python stack ends in {fetch.stack[0].strip()}."
    where = {"worker_id": fetch.worker_id, "pid": fetch.pid, **fetch.address}
    return Finding(
        "worker-stalled",
        message,
        advice,
        {**where, "seconds": seconds, "blocked_in": fetch.blocked_in, "stack": fetch.stack}
        | ({} if fetch.running_on is None else {"blocked_in": None, "running_on": fetch.running_on}),
        hang.seconds if hang else None,
        (fetch.last_progress, fetch.end),
        place=fetch.running_on[0][:2] if fetch.running_on else None,
        is_fatal=hang is not None,
        reason="the job hung, waiting for a sample",
    )
