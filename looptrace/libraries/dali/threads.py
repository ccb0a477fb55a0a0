"""DALI's C++ threads: which is which, and how much of them a run saw."""

import re
from typing import Any

import polars as pl

from looptrace.read.dialect import Part, Thread
from looptrace.read.tables import Loader
from looptrace.reduce.trace import LoaderTrace

_POOL_THREAD = re.compile(r"\[DALI\]\[[TN][PT](\d{1,6})\]")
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
    "attached": "From outside nothing more can be seen of them; `looptrace run` times each operator.",
    "no-proc": "Finding DALI's thread pool needs /proc.",
}


def part_of(thread: Thread, pipelines: list[Loader]) -> Part | None:
    in_pool = _POOL_THREAD.match(thread.os_name)
    if (index := int(in_pool[1]) if in_pool else thread.pool_index) is not None:
        role, name = "dali-pool", f"DALI operator thread {index}"
    elif "read" in thread.kinds or thread.os_name == "PrefetchWorker":
        role, name = "dali-reader", "DALI reader"
    elif "operator" in thread.kinds or thread.os_name.startswith(("[DALI] Executor", "[DALI][WT]")):
        role, name = "dali-executor", "DALI executor"
    else:
        return None
    return Part(role, name, thread.claimed_by or _only_candidate(pipelines, role), index)


def _only_candidate(pipelines: list[Loader], role: str) -> Loader | None:
    """The pipeline that a thread must belong to, when nothing saw the thread being made."""
    if len(pipelines) > 1 and role == "dali-reader":
        pipelines = [p for p in pipelines if any("readers" in op for op in p.facts["operators"].values())]
    elif len(pipelines) > 1:
        pipelines = [pipeline for pipeline in pipelines if pipeline.facts.get("already_built")]
    return pipelines[0] if len(pipelines) == 1 else None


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
