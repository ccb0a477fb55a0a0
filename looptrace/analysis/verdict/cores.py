"""Loading would gain from cores of its own. Why has it too few?"""

import math

import polars as pl

from looptrace import words
from looptrace.analysis.accounting import wait_share
from looptrace.analysis.changes import Change
from looptrace.analysis.finding import Finding
from looptrace.analysis.machine import Cores, are_held_by_other_programs, cores_of
from looptrace.analysis.simulate import Replay
from looptrace.model.trace import LoaderTrace, seconds_in, share_of

_CONFINING_LAUNCHERS = {"taskset", "numactl", "srun", "mpirun"}


def short_of_cores(loader: LoaderTrace, _: Replay | None) -> Finding:
    cores = cores_of(loader)
    return (
        _crowded_out(loader, cores)
        or _oversubscribed(loader, cores)
        or _restricted(loader, cores)
        or _saturated(loader, cores)
    )


def _crowded_out(loader: LoaderTrace, cores: Cores) -> Finding | None:
    if not are_held_by_other_programs(loader):
        return None
    share = f"{words.percent(cores.programs / cores.given)} of the {words.count(cores.given, 'core')}"
    return Finding(
        "cpu-saturated",
        f"Other programs use {share}, and this job gets {words.percent(cores.own / cores.given)}.",
        "Stop the other programs, or give this job cores of its own.",
        {
            "cores": cores.given,
            "loading_cores": cores.loading,
            "other_cores": cores.others,
            "other_programs": cores.programs,
        },
        reason=f"other programs hold {share}",
    )


def _oversubscribed(loader: LoaderTrace, cores: Cores) -> Finding | None:
    workers, computing = loader.worker_count * cores.ranks, cores.loading + cores.helpers
    if cores.helpers <= 0.25 * computing or cores.compute_threads * workers < 1.5 * cores.allowed:
        return None
    each = max(1, int(cores.allowed // workers))
    declared = max(worker.compute_threads or 1 for worker in loader.workers)
    advice = loader.phrases["declared threads" if declared > each else "limit threads"]
    return Finding(
        "thread-oversubscription",
        f"Each of {words.count(loader.worker_count, 'worker')} runs about "
        f"{words.count(cores.compute_threads, 'thread')}, on {words.count(cores.allowed, 'core')} in all. "
        "The extra threads use "
        f"{words.percent(cores.helpers / computing)} of the workers' CPU time.",
        advice.format(n=each, threads=words.count(each, "thread"), declared=declared),
        {"threads_per_worker": cores.compute_threads, "cores": cores.allowed, "helper_cores": cores.helpers},
        reason="thread pools inside the workers already fight over the cores",
    )


def _restricted(loader: LoaderTrace, cores: Cores) -> Finding | None:
    if cores.allowed >= cores.machine:
        return None
    is_narrowed = cores.allowed < cores.given
    used = cores.loading + cores.helpers if is_narrowed else cores.given - cores.free
    by_the_job = is_narrowed and not _CONFINING_LAUNCHERS & set(loader.capture.job.get("command") or ())
    if by_the_job:
        in_main = len(loader.main.cores or ()) <= cores.allowed
        who = f"The job was given {words.count(cores.given, 'core')}, and narrowed "
        who += "its main process, which workers inherit." if in_main else "its workers itself."
        advice = "Find the call to sched_setaffinity, or the library that makes it (OMP_PROC_BIND, KMP_AFFINITY), or "
        advice += f"undo it in {loader.phrases['init']} with os.sched_setaffinity(0, range(os.cpu_count()))."
    elif cores.has_quota:
        who, advice = "That is the cgroup quota that the job was given.", "Raise the container's CPU limit."
    else:
        who = "That is the affinity that the job was given."
        advice = "Ask the scheduler or launcher for more cores (--cpus-per-task, --cpuset-cpus, taskset)."
    lifted, uses = cores.given, ""
    if not is_narrowed:  # the rest of a shared machine is not there for the taking
        lifted, uses = min(cores.machine, math.ceil(2 * cores.given)), f" {_what_uses(loader, cores)}"
        advice += " Or do less for each sample."
    evidence = {"allowed_cores": cores.allowed, "given_cores": cores.given, "machine_cores": cores.machine}
    return Finding(
        "cpu-restricted",
        f"Loading may use {words.count(cores.allowed, 'core')} of {cores.machine}, and keeps "
        f"{words.percent(min(1.0, used / cores.allowed))} of that busy. {who}{uses}",
        advice,
        {**evidence, "narrowed_by_job": by_the_job},
        reason=f"the workers are held to {words.number(cores.allowed)} of the machine's {cores.machine} cores",
        slow_part=None if is_narrowed else "sample",
        rewrite=(
            f"{words.when(is_narrowed or lifted == cores.machine, 'all ')}{lifted:g} cores",
            Change.of({"cores": lifted}),
        ),
    )


def _cpu_per_sample(loader: LoaderTrace) -> float:
    return seconds_in(loader.fetches, pl.max_horizontal("cpu", "process_cpu")) / max(loader.samples, 1)


def _what_uses(loader: LoaderTrace, cores: Cores) -> str:
    shares = loader.transform_shares.items()
    where = words.listing([words.share_in(share, name) for name, share in shares if share >= 0.1], 3)
    loading, loop, others = (
        words.number(round(max(amount, 0), 1))
        for amount in (cores.loading + cores.helpers, cores.own - cores.loading - cores.helpers, cores.others)
    )
    message = f"Of {words.count(cores.given, 'core')}, loading uses {loading}, the loop and hand-off {loop}"
    message += words.when(cores.others > 0.15 * cores.given, f", other ranks or programs {others}")
    if (cores.physical or cores.logical) < cores.given - cores.free:
        message += f". They are hyperthreads of {cores.physical} physical cores, so the idle ones would add little"
    cpu = words.duration(_cpu_per_sample(loader))
    return f"{message}. A sample takes {cpu} of CPU time{words.when(where, f': {where}')}."


def _saturated(loader: LoaderTrace, cores: Cores) -> Finding:
    message = _what_uses(loader, cores)
    reason = {1.0: "the one core is", 2.0: "both cores are"}.get(cores.given, f"all {cores.given:g} cores are")
    reason += " busy already"
    starved = share_of(loader.of_kind("step"), pl.col("queued"))
    if starved * (1 - wait_share(loader)) > wait_share(loader):
        message += f" The step spends {words.percent(starved)} of its time waiting for a core."
        reason = "loading takes the cores that the step needs"
    remedy = "Do less for each sample: store the data ready to use, or move the work to the GPU. "
    if loader.collate_share > 0.5:
        remedy = f"Make {loader.phrases['collate']} cheaper: it takes {words.percent(loader.collate_share)} of that. "
    evidence = {"cores": cores.given, "loading_cores": cores.loading, "other_cores": cores.others}
    return Finding(
        "cpu-saturated",
        message,
        f"{remedy}Otherwise, use a machine with more cores.",
        {**evidence, "cpu_seconds_per_sample": _cpu_per_sample(loader)},
        reason=reason,
        slow_part="sample",
    )
