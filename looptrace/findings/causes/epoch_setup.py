"""Starting each epoch takes the time, in the loop's own thread."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.profile.graph import Cut
from looptrace.simulate.changes import Change


class EpochSetup(Cause):
    order, role, is_told_beside_others = 30, "setup", True

    def lever(self) -> Change | None:
        return Change(cuts=(Cut("setup"),)) if "setup" in self.loader.roles else None

    def describe(self) -> Finding:
        loader = self.loader
        seconds = loader.seconds_once("prepare") or loader.role_waits["setup"] / max(1, loader.epoch_count - 1)
        return Finding(
            "epoch-setup",
            loader.phrases["setup takes"].format(seconds=words.duration(seconds)),
            loader.phrases["setup"],
            {"seconds_per_epoch": seconds, "epochs": loader.epoch_count},
            reason=f"the time goes to setting up the {loader.phrases['dataset']} for each epoch",
        )
