"""Thread pools inside the workers fight over the cores."""

from looptrace import words
from looptrace.findings.causes._cores import ShortOfCores
from looptrace.findings.finding import Finding


class ThreadOversubscription(ShortOfCores):
    order = 75

    def applies(self) -> bool:
        cores = self.loader.cores
        threads = cores.compute_threads * self.model.worker_count * cores.ranks
        has_pools = cores.helpers > 0.25 * (cores.loading + cores.helpers) and threads >= 1.5 * cores.allowed
        if cores.declared_threads <= 1 and any(stage.is_on_threads for stage in self.loader.stream_stages):
            return False  # The threads are a stream's own, which no limit on thread pools would reach.
        return has_pools and not cores.are_held_by_other_programs

    def describe(self) -> Finding:
        cores, workers = self.loader.cores, self.model.worker_count
        each = max(1, int(cores.allowed // (workers * cores.ranks)))
        advice = self.loader.phrases["declared threads" if cores.declared_threads > each else "limit threads"]
        return Finding(
            "thread-oversubscription",
            f"Each of {words.count(workers, 'worker')} runs about {words.count(cores.compute_threads, 'thread')}, on "
            f"{words.count(cores.allowed, 'core')} in all. The extra threads use "
            f"{words.percent(cores.helpers / (cores.loading + cores.helpers))} of the workers' CPU time.",
            advice.format(n=each, threads=words.count(each, "thread"), declared=cores.declared_threads),
            {"threads_per_worker": cores.compute_threads, "cores": cores.allowed, "helper_cores": cores.helpers},
            reason="thread pools inside the workers already fight over the cores",
            needs_idle_workers=True,
        )
