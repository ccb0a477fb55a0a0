"""Searches a loader's settings by simulation: its scaling curves, and the cheapest settings at the top."""

import math
from functools import cached_property

from looptrace.plugins import Setting, Settings
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import NO_CHANGE, WORST, Change
from looptrace.simulate.memory import footprint
from looptrace.simulate.simulator import Simulator, with_partners

WORTHWHILE = 1.08
"""A smaller gain than this is lost in the difference between two runs."""
NEAR_THE_TOP = 0.97
_FURTHER = 1.05  # what one more setting must add to those already changed
_HARMLESS = 0.98


class Search:
    """With `steady` it goes by the time that recurs, and otherwise by the whole run. `base` is assumed throughout."""

    def __init__(
        self, simulator: Simulator, loader: LoaderProfile, steady: bool = False, base: Change = NO_CHANGE
    ) -> None:
        self._simulator, self._loader, self._steady, self._base = simulator, loader, steady, base

    @classmethod
    def of(
        cls, simulator: Simulator, loader: LoaderProfile, steady: bool = False, base: Change = NO_CHANGE
    ) -> "Search":
        """Ranks that have the same stand-in share one search."""
        twin = simulator.stand_in(loader)
        search: Search = simulator.memo.setdefault(("search", twin, steady, base), cls(simulator, twin, steady, base))
        return search

    def gain(self, settings: Settings) -> float:
        plan = with_partners(self._loader, self._base | Change.of(self.changed(settings)))
        return self._simulator.gain(self._loader, plan, self._steady)

    def changed(self, settings: Settings) -> Settings:
        """Without those that are as they were, or that the others leave with no effect."""
        after = self._loader.model.completed(settings)
        return {name: value for name, value in settings.items() if self._loader.settings[name] != value == after[name]}

    def fits(self, settings: Settings) -> bool:
        return footprint(self._loader, self._loader.model.completed(settings)).obstacle is None

    def curve(self, setting: Setting, given: Settings) -> dict[int, float]:
        """The gain at each step of a width, from its least until well past where gains stop."""
        current, cores = self._loader.settings[setting.name], self._loader.cores
        reach = max(8, 2 * current, math.ceil(cores.given / cores.ranks))
        gains: dict[int, float] = {}
        for value in sorted({*setting.candidates, current}):
            before = [*gains.values()]
            is_flat = len(before) > 2 and max(before[-2:]) <= max(before[:-2]) / NEAR_THE_TOP
            # Far past what the run saw, the assumption that storage keeps up is all that a point would show.
            if value > current and ((value > reach and is_flat) or value > 4 * reach):
                break
            gains[value] = self.gain({**given, setting.name: value})
        return gains

    def options(self, setting: Setting, given: Settings) -> list[Settings]:
        """Cheapest first, and only those that fit in memory."""
        now = self._loader.model.completed(given)
        if setting.role in ("workers", "threads"):
            found = [{setting.name: value} for value in self.curve(setting, given)]
            found += self._as_processes(setting, given)
            if partner := setting.raised_with:
                found += [{setting.name: n, partner: n} for n in setting.candidates if now[partner] < n <= 16]
        elif setting.role == "persistence" and self._loader.epoch_count < 2:
            found = []
        else:
            found = [{setting.name: v} for v in setting.candidates if setting.role != "depth" or v > now[setting.name]]
        return [option for option in ({**given, **each} for each in found) if self.fits(option)]

    def _as_processes(self, setting: Setting, given: Settings) -> list[Settings]:
        """More workers may gain nothing as threads, and one process nothing either, so the two are tried together."""
        now = self._loader.model.completed(given)
        if not (switch := self._loader.model.setting("processes", now)) or now[switch.name]:
            return []
        return [{setting.name: n, switch.name: True} for n in self.curve(setting, {**given, switch.name: True})]

    def cheapest_at_the_top(self, options: list[Settings]) -> Settings:
        top = max(map(self.gain, options), default=0.0)
        return next((self.changed(option) for option in options if self.gain(option) >= NEAR_THE_TOP * top), {})

    def best_of(self, setting: Setting, given: Settings) -> Settings:
        options = self.options(setting, given)
        if setting.role == "depth" and self.gain(options[-1] if options else given) < _FURTHER * self.gain(given):
            return given  # The deepest gains nothing, so the others need not be simulated.
        return self.cheapest_at_the_top(options) if options else given

    @cached_property
    def more_workers(self) -> Settings:
        """The least number of them, above the present one, that gains what more can. Empty if none gains."""
        return self.cheapest_at_the_top(list(filter(self.fits, self._wider)))

    @cached_property
    def enough_workers(self) -> Settings:
        """The same, if there were memory for any number."""
        return self.cheapest_at_the_top(self._wider)

    @cached_property
    def _wider(self) -> list[Settings]:
        """More of the present kind of worker or, where there are none, of either kind."""
        model, now = self._loader.model, self._loader.settings
        first = model.tunable(now)[:1]
        alike = [{s.name: n} for s in first for n in self.curve(s, {}) if n >= now[s.name]]
        return alike + [each for s in first if not model.worker_count for each in self._as_processes(s, {})]

    @cached_property
    def _best_alone(self) -> list[Settings]:
        best = (self.best_of(setting, {}) for setting in self._loader.model.tunable(self._loader.settings))
        gaining = (settings for settings in best if self.gain(settings) >= _FURTHER and self._is_safe(settings))
        return sorted(gaining, key=self.gain, reverse=True)

    @property
    def singles(self) -> list[Settings]:
        """The best value of each setting that is worth changing by itself, best first."""
        return [settings for settings in self._best_alone if self.gain(settings) >= WORTHWHILE]

    @cached_property
    def best(self) -> Settings:
        """From each of the best single changes, go on while another setting still adds to it."""
        starts = self._best_alone[:2]
        workers = self._loader.model.worker_setting
        if all(workers not in start for start in starts) and self._loader.epoch_count > 1:
            # More workers may pay only once they are started once.
            persistence = self._loader.model.persistence
            starts += [{workers: 1, persistence.name: True}] if persistence else []
        ends = [end for end in map(self._climb, starts) if self.gain(end) >= WORTHWHILE]
        return self.cheapest_at_the_top(sorted(ends, key=len))

    def _climb(self, chosen: Settings) -> Settings:
        for _ in range(3):
            options = [
                self.best_of(setting, chosen)
                for setting in self._loader.model.tunable(self._loader.model.completed(chosen))
            ]
            better = self.cheapest_at_the_top([option for option in options if self._is_safe(option)])
            if self.gain(better) < _FURTHER * self.gain(chosen):
                break
            chosen = better
        # What an early step needed, a later one may have made needless.
        for name in list(chosen):
            without = {other: value for other, value in chosen.items() if other != name}
            chosen = without if self.gain(without) >= _HARMLESS * self.gain(chosen) else chosen
        return self.changed(chosen)

    def _is_safe(self, settings: Settings) -> bool:
        """Advice that makes a job slower is the worst that there is, so it must hold if the guesses go against it."""
        simulator, plan = self._simulator, with_partners(self._loader, Change.of(settings))
        own = simulator.gain(self._loader, plan, outlook=WORST) / simulator.gain(self._loader, {}, outlook=WORST)
        saved = sum(other.seconds * (1 - 1 / simulator.gain(other, plan)) for other in simulator.simulated)
        return own >= _HARMLESS and saved >= (_HARMLESS - 1) * self._loader.seconds
