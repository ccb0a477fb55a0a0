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
        return has_pools and self._would_obey_a_limit() and not cores.are_held_by_other_programs

    def _would_obey_a_limit(self) -> bool:
        """OMP_NUM_THREADS reaches neither Python threads, as in Zarr, nor those that a decoder starts for each file."""
        loader, loading = self.loader, self.loader.loading
        are_pythons = loader.lines.on_other_threads > (loading.with_helpers - loading.cpu) / 2
        are_pythons = are_pythons or any(stage.is_on_threads for stage in loader.stream_stages)
        return loader.cores.declared_threads > 1 or (loader.cores.helpers_in_pools > 0.5 and not are_pythons)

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
