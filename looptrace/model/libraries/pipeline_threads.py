"""How much of DALI's C++ threads a run saw."""

from typing import Any

import polars as pl

from looptrace.model.trace import LoaderTrace

_LEVELS = {
    "full": "every operator run and every work item was recorded",
    "operators": "operator runs were recorded, but not the pool's work items",
    "tasks": "the pool's work items were recorded, but not which operator each belongs to",
    "sampled": "only each thread's CPU time was sampled",
    "none": "nothing was recorded",
}
_REMEDIES = {
    "disabled": "Native code was turned off; leave out --no-native for more.",
    "not-built": "looptrace's C++ library is missing or did not load; for more, reinstall with a C++ compiler (g++).",
    "nvtx-taken": "Another tool, such as Nsight, holds NVTX_INJECTION64_PATH; run without it for more.",
    "too-late": "A pipeline was built before tracing began; for more, enter trace() first, or use `looptrace run`.",
    "unknown-dali": "This DALI's thread pool is not one that looptrace was tested on; DALI 2.4 gives more.",
    "no-proc": "Finding DALI's thread pool needs /proc.",
}


def thread_visibility(loader: LoaderTrace) -> dict[str, Any]:
    """How much was seen of a pipeline's C++ threads, and how to see more."""
    obstacles = loader.facts.get("obstacles", {})
    level = {
        (True, True): "full",
        (True, False): "operators",
        (False, True): "tasks",
        (False, False): "sampled",
    }[obstacles.get("operators", "unknown") is None, obstacles.get("tasks", "unknown") is None]
    if level == "sampled" and loader.capture.readings.filter(pl.col("gauge") == "thread_cpu").is_empty():
        level = "none"
    if obstacles.get("tasks") == "unknown-dali" and not loader.main.sees_queueing:
        obstacles = {**obstacles, "tasks": "no-proc"}
    remedies = dict.fromkeys(_REMEDIES[obstacle] for obstacle in obstacles.values() if obstacle in _REMEDIES)
    return {"level": level, "meaning": _LEVELS[level], "how_to_get_more": " ".join(remedies) or None}
