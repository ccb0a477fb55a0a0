"""Loading may use only some of the machine's cores, and fills those."""

import math
import os

from looptrace import words
from looptrace.findings.causes._cores import ShortOfCores, what_uses_the_cores
from looptrace.findings.finding import Finding
from looptrace.simulate.changes import Change

_CONFINING_LAUNCHERS = {"taskset", "numactl", "srun", "mpirun"}


class CpuRestricted(ShortOfCores):
    order = 80

    def applies(self) -> bool:
        cores = self.loader.cores
        return cores.allowed < cores.machine and not cores.are_held_by_other_programs

    def describe(self) -> Finding:
        loader, cores = self.loader, self.loader.cores
        is_narrowed = cores.allowed < cores.given
        used = cores.loading + cores.helpers if is_narrowed else cores.given - cores.free
        programs = map(os.path.basename, (loader.launch and loader.launch.command) or ())
        by_the_job = is_narrowed and _CONFINING_LAUNCHERS.isdisjoint(programs)
        if by_the_job:
            in_main = cores.of_the_loop <= cores.allowed
            who = f"The job was given {words.count(cores.given, 'core')}, and narrowed "
            who += "its main process, which workers inherit." if in_main else "its workers itself."
            advice = (
                "Find the call to sched_setaffinity, or the library that makes it (OMP_PROC_BIND, KMP_AFFINITY), or "
            )
            advice += f"undo it in {loader.phrases['init']} with os.sched_setaffinity(0, range(os.cpu_count()))."
        elif cores.has_quota:
            who, advice = "That is the cgroup quota that the job was given.", "Raise the container's CPU limit."
        else:
            who = "That is the affinity that the job was given."
            advice = "Ask the scheduler or launcher for more cores (--cpus-per-task, --cpuset-cpus, taskset)."
        lifted, uses = cores.given, ""
        if not is_narrowed:  # The rest of a shared machine is not there for the taking.
            lifted, uses = min(cores.machine, math.ceil(2 * cores.given)), f" {what_uses_the_cores(loader)}"
            advice += " Or do less for each sample."
        evidence = {"allowed_cores": cores.allowed, "given_cores": cores.given, "machine_cores": cores.machine}
        return Finding(
            "cpu-restricted",
            f"Loading may use {words.count(cores.allowed, 'core')} of {cores.machine}, and keeps "
            f"{words.percent(min(1.0, used / cores.allowed))} of that busy. {who}{uses}",
            advice,
            {**evidence, "narrowed_by_job": by_the_job},
            reason="loading may use only some of the machine's cores",
            slow_part=None if is_narrowed else "sample",
            rewrite=(
                f"{words.when(is_narrowed or lifted == cores.machine, 'all ')}{lifted:g} cores",
                Change.of({"cores": lifted}),
            ),
        )
