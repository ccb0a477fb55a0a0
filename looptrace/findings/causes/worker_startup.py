"""Starting and stopping workers for each epoch takes the time."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.findings.worker_start import why_slow_to_start
from looptrace.profile.graph import Cut
from looptrace.profile.waits import SHUT_DOWN
from looptrace.simulate.changes import Change


class WorkerStartup(Cause):
    order, role, is_told_beside_others = 25, "startup", True

    def lever(self) -> Change | None:
        return Change(cuts=(Cut("startup"),)) if "startup" in self.loader.roles else None

    def counts_the_warm_up(self) -> bool:
        """A start that every epoch pays is no warm-up, even in the first."""
        return self.loader.generations > 1

    def describe(self) -> Finding:
        if not self.model.worker_count:
            return self._too_brief_for_workers()
        loader, seconds, last = self.loader, self.loader.role_waits["startup"], self.loader.epochs[-1]
        epochs, each = max(1, loader.generations), words.duration(seconds / max(1, loader.epoch_count - 1))
        why, advice = why_slow_to_start(loader)
        message = f"Each epoch starts {words.count(self.model.worker_count, 'new worker')} and stops them again, "
        message += f"at a cost of {each}.{why}"
        if self.model.keeps_workers():
            message = f"Restarting persistent workers' streams takes {each} an epoch."
            advice = "Do less in the dataset's __iter__ before its first sample, and finish each epoch."
        elif loader.abandoned_epochs > 1 and loader.batches < 2 * loader.epoch_count:
            advice = "Each iterator gave the loop one batch: make one, outside the loop, and keep it."
        elif epochs > 1 and (setting := self.model.persistence):
            advice = f"Set {self.model.spelling(setting.name)}=True. {setting.risk} {advice}"
        elif epochs > 1:
            advice = f"{loader.phrases['rebuilt']} {advice}"
        stopping = loader.recurring_waits.get(SHUT_DOWN, 0.0)
        evidence = {"starting_seconds": seconds - stopping, "stopping_seconds": stopping}
        return Finding(
            "worker-startup",
            message,
            advice,
            {"epochs": epochs, "start_method": loader.start_method, **evidence},
            window=(last.start, last.first_batch) if last.first_batch else None,
            reason="the time goes to starting and stopping workers",
            advice_is="a setting" if advice.startswith("Set ") else "a fix",
            place=loader.first_use.place if loader.first_use and loader.first_use.recurs else None,
        )

    def _too_brief_for_workers(self) -> Finding:
        """No worker was started, so the cost is the one that the simulation assumes."""
        loader, setting = self.loader, self.model.persistence
        epoch = words.duration(loader.seconds / loader.epoch_count)
        keeping = loader.phrases["rebuilt"]
        if setting:
            keeping = f"Add workers only with {self.model.spelling(setting.name)}=True. {setting.risk}"
        return Finding(
            "worker-startup",
            f"The loop loads its own data, and an epoch lasts only {epoch}. "
            "At a typical cost, starting workers for each epoch would take most of what they save.",
            f"Make samples cheaper to load, or start workers once. {keeping}",
            {"epochs": loader.epoch_count, "start_method": None, "starting_seconds": 0.0, "stopping_seconds": 0.0},
            reason="starting workers for such short epochs takes most of what they save",
            advice_is="general",
        )
