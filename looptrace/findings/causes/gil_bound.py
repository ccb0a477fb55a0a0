"""Workers that are threads take turns to run Python."""

from dataclasses import replace

from looptrace import words
from looptrace.findings.cause import CLEAR_GAIN, Cause
from looptrace.findings.causes._cores import is_short_of_cores
from looptrace.findings.finding import Finding
from looptrace.profile.graph import STEPS_GIL, Cut
from looptrace.simulate.changes import Change
from looptrace.simulate.search import WORTHWHILE

_NO_GIL = Change(cuts=(Cut(STEPS_GIL.name),), reliefs=("gil",))
_STARVED = 0.2


class GilBound(Cause):
    order, role, least_gain = 15, "loading", CLEAR_GAIN

    def lever(self) -> Change | None:
        return _NO_GIL if self.loader.gil_waited or self.model.holds_the_gil else None

    def is_evident(self) -> bool:
        """A thread that holds the GIL while it waits for a core makes the others wait too."""
        return self.loader.gil_waited > 0.5 and not is_short_of_cores(self.loader)

    def describe(self) -> Finding:
        loader, simulator, threads = self.loader, self.case.trusted, self.model.worker_count
        waiting = loader.gil_waited * loader.worker_loading.blocked_share
        otherwise = "that work in a library that releases the GIL, such as NumPy."
        advice = f"Do {otherwise}"
        lifted = _NO_GIL if waiting else _NO_GIL | Change.of({self.model.worker_setting: 2 * max(1, threads)})
        if helps := bool(simulator and simulator.gain(loader, {loader.name: lifted}, steady=True) >= WORTHWHILE):
            advice = f"Processes would help, as cores are free. {loader.phrases['use processes']}. Or do {otherwise}"
        message = "Loading holds the GIL for most of its time, and only one thread can do that at once."
        reason = "the threads take turns to run Python" if waiting else "they would take turns to run Python"
        if waiting:
            message = (
                f"The {words.count(threads, 'thread')} that load spend {words.percent(waiting)} of their time "
                "waiting for the GIL, which lets only one run Python at a time."
            )
        if (starved := self.model.steps_gil_wait) >= _STARVED:
            message += (
                f" Loading also keeps it from the training step, for {words.percent(starved)} of the step's time."
            )
            reason = "loading and the training step take turns to run Python"
        finding = Finding(
            "gil-bound",
            message,
            advice,
            {"threads": threads, "gil_wait_share": waiting},
            reason=reason,
        )
        if helps and self.model.setting("processes"):  # The search prices that, with the cost of passing batches.
            return replace(finding, advice_is="a setting")
        how = "processes in place of threads, not counting the cost of passing batches between them"
        return replace(finding, rewrite=(how, _NO_GIL))
