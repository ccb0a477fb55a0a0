"""Workers that are threads take turns to run Python."""

from looptrace import words
from looptrace.findings.cause import CLEAR_GAIN, Cause
from looptrace.findings.causes._cores import is_short_of_cores
from looptrace.findings.finding import Finding
from looptrace.simulate.changes import Change
from looptrace.simulate.search import WORTHWHILE

_NO_GIL = Change(reliefs=("gil",))


class GilBound(Cause):
    order, role, least_gain = 15, "loading", CLEAR_GAIN

    def lever(self) -> Change | None:
        return _NO_GIL if self.loader.gil_waited else None

    def is_evident(self) -> bool:
        """A thread that holds the GIL while it waits for a core makes the others wait too."""
        return self.loader.gil_waited > 0.5 and not is_short_of_cores(self.loader)

    def describe(self) -> Finding:
        loader, simulator, threads = self.loader, self.case.trusted, self.model.worker_count
        waiting = loader.gil_waited * loader.worker_loading.blocked_share
        otherwise = "that work in a library that releases the GIL, such as NumPy."
        advice = f"Do {otherwise}"
        if simulator and simulator.gain(loader, {loader.name: _NO_GIL}, steady=True) >= WORTHWHILE:
            advice = f"Processes would help, as cores are free. {loader.phrases['use processes']}. Or do {otherwise}"
        return Finding(
            "gil-bound",
            f"The {words.count(threads, 'thread')} that load spend {words.percent(waiting)} of their time "
            "waiting for the GIL, which lets only one run Python at a time.",
            advice,
            {"threads": threads, "gil_wait_share": waiting},
            reason="the threads take turns to run Python",
            rewrite=("processes in place of threads, not counting the cost of passing batches between them", _NO_GIL),
        )
