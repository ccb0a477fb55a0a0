"""The shared memory through which workers pass batches ran out, or nearly did."""

from looptrace import words
from looptrace.findings.finding import Case, Finding

ORDER = 5

_NEARLY_FULL = 0.85


def find(case: Case) -> Finding | None:
    loader = case.loader
    size, peak, per_batch = loader.machine.get("shm_size"), loader.memory.shm_peak, loader.memory.per_batch
    has_run_out = any("shm" in process.ran_out_of for process in (loader.main, *loader.workers))
    if not (loader.workers and (has_run_out or (size and peak > _NEARLY_FULL * size))):
        return None
    state = "ran out" if has_run_out else f"reached {words.size(peak)}"
    if size:
        state += f"{': it holds' if has_run_out else ' of'} {words.size(size)}"
    return Finding(
        "shm-pressure",
        f"/dev/shm {state}."
        + words.when(per_batch, f" Each batch in flight, or kept by the loop, takes {words.size(per_batch)} there."),
        f"Enlarge it (docker run --shm-size, or --ipc=host), or lower {loader.model.spelled_workers} or the prefetch "
        "depth.",
        {"shm_size": size, "shm_peak": peak, "exhausted": has_run_out},
        is_fatal=has_run_out,
        reason="the job ran out of shared memory",
    )
