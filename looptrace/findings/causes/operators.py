"""A library's native operators are the limit, and they run on its own pool of threads."""

from looptrace import words
from looptrace.findings.cause import CLEAR_GAIN, Cause
from looptrace.findings.finding import Finding
from looptrace.profile.graph import Cut
from looptrace.simulate.changes import Change
from looptrace.simulate.search import WORTHWHILE


class Operators(Cause):
    order, role, least_gain, needs_cores = 65, "operators", CLEAR_GAIN, True

    def lever(self) -> Change | None:
        return Change(cuts=(Cut("operators"),)) if "operators" in self.loader.roles and self.is_evident() else None

    def is_evident(self) -> bool:
        return self.model.setting("threads") is not None

    def describe(self) -> Finding:
        loader, shares, setting = self.loader, self.loader.operator_shares, self.model.setting("threads")
        assert setting
        top, share = next(iter(shares), None), loader.wait_share("operators")
        where = words.listing([f"{words.percent(part)} in {name}" for name, part in shares.items() if part >= 0.1], 3)
        advice = self._remedy(setting.name, top)
        return Finding(
            loader.phrases["operators"],
            f"Once running, the loop spent {words.percent(share)} of its time waiting for "
            f"{loader.phrases['library']}'s operators, which run on the {setting.name} pool and not in Python workers."
            + words.when(where, f" Their time: {where}."),
            advice,
            {"share_of_time": share, setting.name: loader.settings[setting.name], "operators": shares},
            reason=f"the time goes to {loader.phrases['library']}'s operators, which run on their own threads",
            slow_part=top or "operators",
            advice_is="a setting" if advice.startswith("Raise ") else "general",
            restates_a_sample=True,
        )

    def _remedy(self, setting: str, top: str | None) -> str:
        loader, phrases, threads = self.loader, self.loader.phrases, self.loader.settings[setting]
        offload = words.when(loader.are_operators_on_cpu and "offload" in phrases, f" {phrases.get('offload')}")
        if loader.reader_waits.seconds > 0.5 * loader.role_waits["operators"]:
            return phrases["reader"]
        if f"operator {top}" in phrases:
            return phrases[f"operator {top}"]
        if not self.case.search:
            return f"Try more {setting} with `looptrace sweep`, or give the operators less to do."
        if self.case.search.gain({setting: 2 * threads}) >= WORTHWHILE:
            return f"Raise {setting} from {threads}.{offload}"
        why = words.when(loader.cores.are_full, ": the cores are full")
        return f"More {setting} would gain nothing{why}. Give the operators less to do.{offload}"
