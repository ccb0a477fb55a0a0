"""The workers are all busy, or there are none, and there is room for more."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.causes._cores import is_short_of_cores
from looptrace.findings.finding import Finding
from looptrace.simulate.changes import Change
from looptrace.simulate.memory import footprint


class TooFewWorkers(Cause):
    order, role, needs_cores = 70, "loading", True
    advice_for_a_phase = "Loading is slower there. More workers would cover it, or find what differs about that data."

    def lever(self) -> Change | None:
        return Change.of(self.case.search.enough_workers) if self.case.search else None

    def may_lie_behind_workers(self) -> bool:
        return False

    def is_evident(self) -> bool:
        """A trusted simulation has already found that more would gain little."""
        are_busy = self.loader.workers_busy > 0.8 or not self.model.worker_count
        return are_busy and not (self.case.trusted or self.loader.cores_gap or is_short_of_cores(self.loader))

    def describe(self) -> Finding:
        loader, count, cores = self.loader, self.model.worker_count, self.loader.cores
        blocked = (loader.worker_loading if count else loader.loading).blocked_share
        stages = (stage for stage in loader.stream_stages if stage.blocked_share > 0.5 and stage.role != "read")
        where = next((f" in the stream's {stage.name}" for stage in stages), "")
        doing = f"{words.percent(blocked)} of which is spent waiting{where}" if blocked > 0.5 else "mostly on the CPU"
        room = f"and {words.percent(cores.free / cores.given)} of the job's CPU time is free"
        if cores.are_full and blocked > 0.5:
            room = "so further workers need little of the cores, which are full"
        (state, reason), (advice, lacks) = self._state(), self._advice()
        evidence = {"workers": count, "workers_busy": loader.workers_busy if count else None, "blocked_share": blocked}
        return Finding(
            "too-few-workers",
            f"{state}. A sample takes {words.duration(loader.seconds_per_sample or 0)}, {doing}, {room}.",
            advice + words.when(loader.is_stream, " That gains nothing if each worker reads all of the stream."),
            {**evidence, "free_cores": cores.free, "lacks": lacks},
            reason=reason,
            advice_is="a fix" if lacks else "a setting",
            restates_a_sample=True,
        )

    def _state(self) -> tuple[str, str]:
        """As the start of the message, and as the reason."""
        count, worker, is_busy = self.model.worker_count, self.loader.phrases["worker"], self.loader.workers_busy >= 0.7
        if count:
            they_are = f"the {worker}s are" if count > 1 else f"the one {worker} is"
            return (
                f"T{they_are[1:]} {'seldom idle' if is_busy else 'idle at some times and behind at others'}",
                f"{they_are} {words.when(count > 1, 'all ')}busy{words.when(not is_busy, ' whenever the loop waits')}",
            )
        if self.model.prefetched:
            return "One thread of the program does all the loading", "one thread does all the loading"
        return self.loader.phrases["no workers"].format(
            setting=self.model.spelled_workers
        ), "the training loop stops to load each batch itself"

    def _advice(self) -> tuple[str, str | None]:
        """With what there is too little of for the best number of workers, if anything."""
        loader, setting, ranks = self.loader, self.model.spelled_workers, self.loader.cores.ranks_on_host
        enough = self.case.search.enough_workers if self.case.search else {}
        if enough and (needs := footprint(loader, self.model.completed(enough))).obstacle:
            whose = words.when(ranks > 1, f" for the {ranks} ranks on this machine")
            return (
                f"{words.settings(self.model.spelled(enough))} would gain most, but needs "
                f"{words.size(needs.extra * ranks)} more{whose}, and there is too little {needs.obstacle} for that. "
                "Ask the scheduler for more, or make each worker hold less."
            ), needs.obstacle
        if self.model.may_repeat_data:
            return f"{loader.phrases['shard']} Only then raise {setting}.", None
        return loader.phrases["raise"].format(setting=setting, count=self.model.worker_count), None
