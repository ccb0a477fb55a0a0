"""The cores are full, of this job's own work or of other programs'."""

from looptrace import words
from looptrace.findings.cause import FRICTION, Cause
from looptrace.findings.causes._cores import ShortOfCores, cpu_per_sample, what_uses_the_cores
from looptrace.findings.finding import Finding


class CpuSaturated(ShortOfCores):
    order = 85

    def overrules(self, best: Cause | None) -> bool:
        """More threads could only win some of the cores from other programs, which is no gain to promise."""
        needs_cores = best.needs_cores if best else self.loader.wait_share() >= FRICTION
        return needs_cores and self.loader.cores.are_held_by_other_programs

    def describe(self) -> Finding:
        loader, cores = self.loader, self.loader.cores
        if cores.are_held_by_other_programs:
            return self._crowded_out()
        message = what_uses_the_cores(loader)
        reason = {1.0: "the one core is", 2.0: "both cores are"}.get(cores.given, f"all {cores.given:g} cores are")
        reason += " busy already"
        starved = loader.stepping.share(loader.stepping.queued)
        if is_starved := starved * (1 - loader.wait_share()) > loader.wait_share():
            message += f" The step spends {words.percent(starved)} of its time waiting for a core."
            reason = "loading takes the cores that the step needs"
        remedy = "Do less for each sample: store the data ready to use, or move the work to the GPU. "
        if loader.collate_share > 0.5:
            collate, share = loader.phrases["collate"], words.percent(loader.collate_share)
            remedy = f"Make {collate} cheaper: it takes {share} of that. "
        evidence = {"cores": cores.given, "loading_cores": cores.loading, "other_cores": cores.others}
        return Finding(
            "cpu-saturated",
            message,
            f"{remedy}Otherwise, use a machine with more cores.",
            {**evidence, "cpu_seconds_per_sample": cpu_per_sample(loader)},
            reason=reason,
            slow_part="sample",
            advice_is="general",
            restates_a_sample=not is_starved,
        )

    def _crowded_out(self) -> Finding:
        cores = self.loader.cores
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
            reason="other programs hold much of this machine's CPU time",
        )
