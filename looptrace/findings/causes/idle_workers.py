"""Some workers get no data, or run out of it early."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.causes._cores import is_short_of_cores
from looptrace.findings.finding import Finding
from looptrace.profile.graph import Cut, loading_stage
from looptrace.simulate.changes import Change

_ANY_WORKER_LOADS_ANYTHING = Change(reliefs=("shards",))
_BLOCKS_A_WORKER = 4


class IdleWorkers(Cause):
    order, role = 45, "loading"

    def lever(self) -> Change | None:
        if any(stage.shards for stage in self.model.graph):
            return _ANY_WORKER_LOADS_ANYTHING
        if not (self.model.deals_batches and self.model.worker_count):
            return None
        spare = 1 - self.loader.batches / self.loader.epoch_count / self.model.worker_count
        return Change(cuts=(Cut("loading", spare, spare),)) if spare > 0 else None

    def is_evident(self) -> bool:
        has_few_shards = any(stage.shards and stage.shards < self.model.worker_count for stage in self.model.graph)
        return has_few_shards and not is_short_of_cores(self.loader)

    def describe(self) -> Finding:
        loader, asked, setting = self.loader, self.model.worker_count, self.model.spelled_workers
        rewrite = loader.phrases["spread"], _ANY_WORKER_LOADS_ANYTHING
        if source := loader.phrases.get("source with state"):
            return Finding(
                "idle-workers",
                f"The source {source} is an iterator or generator, so it gets one worker. "
                f"{setting}={asked} started {words.count(loader.worker_processes, 'worker')}.",
                loader.phrases["stateless"],
                {"workers": asked, "workers_started": loader.worker_processes},
                reason="a source with state runs in one worker, however many there are",
                rewrite=rewrite,
            )
        active, stage = round(loader.workers_with_data, 1), loading_stage(self.model.graph)
        if not (stage and stage.shards):
            why = f"One worker builds a whole batch, so an epoch has work for only {words.number(active)} of {asked}."
            advice = "Use smaller batches or longer epochs."
        elif stage.blocks:
            return self._too_few_blocks(stage.shards, rewrite)
        elif stage.shards < asked:
            why = f"The stream gave data to {stage.shards} of {asked} workers, and nothing to the rest."
            advice = f"Split the data into at least {asked} shards, or give each worker its own range to read."
        else:
            why = f"The shards are uneven: on average only {words.number(active)} of {asked} workers still had data."
            advice = f"Split the data into many more shards of equal size, a multiple of {setting}."
        reason = f"only {words.number(active)} of the {asked} {'gets' if active == 1 else 'get'} work"
        evidence = {"workers": asked, "workers_with_data": active}
        return Finding("idle-workers", why, advice, evidence, reason=reason, rewrite=rewrite)

    def _too_few_blocks(self, blocks: int, rewrite: tuple[str, Change]) -> Finding:
        phrases, asked = self.loader.phrases, self.model.worker_count
        return Finding(
            "idle-workers",
            phrases["few blocks"].format(blocks=blocks),
            phrases["more blocks"].format(blocks=_BLOCKS_A_WORKER * max(2, asked)),
            {"workers": asked, "workers_with_data": blocks},
            reason=f"the data comes in only {words.count(blocks, 'block')}",
            rewrite=rewrite,
        )
