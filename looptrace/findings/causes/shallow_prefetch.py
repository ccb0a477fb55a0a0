"""Too few batches are in flight for the workers to stay busy."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.plugins import Setting
from looptrace.profile.graph import loading_stage
from looptrace.simulate.changes import Change

_NEVER_IDLE = 0.9


class ShallowPrefetch(Cause):
    order, needs_cores = 55, True
    tie = 0.5  # More workers deepen the queue too, and so owe it part of their gain.

    @property
    def _depths(self) -> list[Setting]:
        return [setting for setting in self.model.tunable(self.model.settings) if setting.role == "depth"]

    def lever(self) -> Change | None:
        if self.loader.workers_busy >= _NEVER_IDLE or not self._depths:  # Then depth gains only by an earlier start.
            return None
        return Change.of({each.name: max(*each.candidates, self.model.settings[each.name]) for each in self._depths})

    def describe(self) -> Finding:
        search, stage = self.case.search, loading_stage(self.model.graph)
        assert search
        setting = max(self._depths, key=lambda setting: search.gain(search.best_of(setting, {})))
        name, depth, deeper = (
            self.model.spelling(setting.name),
            self.model.settings[setting.name],
            search.best_of(setting, {}),
        )
        message = f"With {name} at {depth}, loading cannot get far enough ahead of the loop."
        message += words.when(self.model.worker_count, " The workers often have nothing to do.")
        if stage and 0 < stage.buffer * stage.parts < stage.width:
            message += f" At most {stage.buffer * stage.parts} of {stage.width} can work at once."
        evidence = {"workers_busy": self.loader.workers_busy, "predicted_gain": search.gain(deeper)}
        return Finding(
            "shallow-prefetch",
            message,
            f"Raise {name}{words.when(deeper, f' to {deeper.get(setting.name)}')}. That holds more batches in memory.",
            {"depth": depth, setting.name: depth, **evidence},
            reason="too few batches are loaded ahead to keep the present workers busy",
            advice_is="a setting",
        )
