"""Loading a sample raised an exception."""

from looptrace import words
from looptrace.findings.finding import Case, Finding

ORDER = 4

_NOT_THE_SAMPLES_FAULT = (None, "KeyboardInterrupt", "SystemExit", "GeneratorExit", "CancelledError")


def find(case: Case) -> Finding | None:
    fetch, count = next((x for x in case.loader.unfinished if not x.is_open), None), case.loader.raised_fetches
    if fetch is None or fetch.error in _NOT_THE_SAMPLES_FAULT:
        return None
    return Finding(
        "sample-raised",
        f"{fetch.label.capitalize()} (pid {fetch.pid}) raised {fetch.error} while {fetch.doing}."
        + words.when(count > 1, f" In all, {count:,} batches raised."),
        "The job's own output has the traceback. Load that sample by itself to look into it.",
        {"error": fetch.error, "worker_id": fetch.worker_id, "pid": fetch.pid, "fetches": count, **fetch.address},
        window=(fetch.start, fetch.end),
    )
