"""A worker process died while the loop still needed it."""

import signal

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.profile.evidence import ProcessRecord

ORDER = 1

_DEATHS = {
    -signal.SIGKILL: "The out-of-memory killer sends SIGKILL: check dmesg, and try fewer workers.",
    -signal.SIGBUS: "SIGBUS usually means that /dev/shm is full, or that a memory-mapped file was cut short.",
    -signal.SIGSEGV: "Native code crashed. Load that sample with no workers, under `python -X faulthandler`.",
}


def find(case: Case) -> Finding | None:
    loader = case.loader
    dead = [worker for worker in loader.workers if _has_died(worker)]
    if not dead or (loader.launch and loader.launch.stopped):
        return None
    worker = min(dead, key=lambda worker: (worker.exit_status == -signal.SIGTERM, worker.end))
    fetch = next((fetch for fetch in loader.unfinished if fetch.pid == worker.pid and fetch.is_open), None)
    status, fate = worker.exit_status, "died"
    evidence = {
        "worker_id": worker.worker_id,
        "pid": worker.pid,
        "exit_status": status,
        **(fetch.address if fetch else {}),
    }
    if status is not None:
        fate = words.ending(status) if status < 0 else f"exited with status {status}"
    return Finding(
        "worker-died",
        f"Worker {worker.worker_id} (pid {worker.pid}) {fate} while {fetch.doing if fetch else 'between batches'}.",
        _DEATHS.get(status or 0, "Load that sample with no workers, to see the error in the main process."),
        evidence | ({"signal": words.signal_name(status)} if status and status < 0 else {}),
        window=(fetch.start if fetch else worker.start, worker.end),
        is_fatal=True,
        reason="a worker died",
    )


def _has_died(worker: ProcessRecord) -> bool:
    """Workers are routinely terminated as the job ends. That is a death only if the loop was still waiting on one."""
    if worker.exit_status in (None, 0, -signal.SIGTERM):
        return worker.was_missed
    return worker.exit_status != -signal.SIGINT
