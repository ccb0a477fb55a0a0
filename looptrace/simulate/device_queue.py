"""The GPU in a simulation: it works through the steps in order, and the host may be ahead of it."""

from collections.abc import Callable

from looptrace.simulate.engine import Activity, Engine, Pool, Queue, Signal


class DeviceQueue:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._launched = engine, Queue[Activity](engine)
        self._reached: list[Signal] = []
        engine.start(self._work())

    def launch(self, lead: float, rest: float, meet: Callable[[], Signal] | None) -> None:
        """Ranks meet on their devices, so a host that is ahead of its own does not feel it."""

        def step(reached: Signal) -> Activity:
            yield lead
            if meet:
                yield meet()
            self._engine.set(reached)
            yield rest

        self._reached.append(Signal())
        self._launched.put(step(self._reached[-1]))

    def catch_up(self, behind: int, spins: float, cores: Pool) -> Activity:
        """The host gets no further ahead than it did in the run."""
        if behind < len(self._reached):
            cores.rivals += spins
            yield self._reached[-1 - behind]
            cores.rivals = max(0.0, cores.rivals - spins)

    def _work(self) -> Activity:
        while True:
            yield from (yield from self._launched.take())
