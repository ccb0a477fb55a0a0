"""The GPU in a simulation: it works through the steps in order, and the host may be ahead of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from looptrace.simulate.engine import Activity, Engine, Pool, Queue, Signal


@dataclass
class _Step:
    before: float
    meet: Callable[[], Signal] | None
    after: float
    """Its seconds before and after the point at which ranks meet."""
    start: float = 0.0
    end: float = 0.0
    begun: Signal = field(default_factory=Signal)
    met: Signal = field(default_factory=Signal)
    done: Signal = field(default_factory=Signal)


class DeviceQueue:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._launched = engine, Queue[_Step](engine)
        self._steps: list[_Step] = []
        engine.start(self._work())

    def launch(self, seconds: float, behind: int, lead: float, meet: Callable[[], Signal] | None) -> None:
        """Ranks meet on their devices, late in the step. Only a host that stays for that, as for its loss, feels it.

        `behind` and `lead` say where the device was as the host left the step: how many steps back, and how far in.
        """
        before = min(lead, seconds) if _stays(seconds, behind, lead) else seconds
        self._steps.append(_Step(before, meet, seconds - before))
        self._launched.put(self._steps[-1])

    def catch_up(self, behind: int, lead: float, spins: float, cores: Pool) -> Activity:
        """The host gets no further ahead than it did in the run."""
        if behind >= len(self._steps):
            return
        step = self._steps[-1 - behind]
        cores.rivals += spins
        if _stays(step.before + step.after, behind, lead):
            yield step.met
        else:
            yield step.begun
            yield step.start + min(lead, step.before + step.after) - self._engine.now
        cores.rivals = max(0.0, cores.rivals - spins)

    def drain(self) -> Activity:
        """Returns when each step ended."""
        yield self._steps[-1].done
        return [step.end for step in self._steps]

    def _work(self) -> Activity:
        engine = self._engine
        while True:
            step = yield from self._launched.take()
            step.start = engine.now
            engine.set(step.begun)
            yield step.before
            if step.meet:
                yield step.meet()
            engine.set(step.met)
            yield step.after
            step.end = engine.now
            engine.set(step.done)


def _stays(seconds: float, behind: int, lead: float) -> bool:
    return not behind and 2 * lead >= seconds
