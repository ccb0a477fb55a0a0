"""The scaling curves of a loader, and the changes worth making, each priced by the replay."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from looptrace.analysis import words
from looptrace.analysis.evidence import prefetch_factor
from looptrace.analysis.replay.caching import is_reshuffled
from looptrace.analysis.replay.predictor import Prediction, Predictor, Settings

WORTHWHILE = 1.08
"""A smaller gain than this is lost in the difference between two runs."""
_NEAR_THE_TOP = 0.96
_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_MEMORY_WORTH_SAVING = 100e6


@dataclass(frozen=True)
class Suggestion:
    changes: Settings
    prediction: Prediction
    note: str | None = None
    risk: str | None = None
    faster: dict[str, float] = field(default_factory=dict)
    rewrite: str | None = None
    """A change that is no setting, in words."""

    @property
    def label(self) -> str:
        speed_ups = [
            f"{stage} made {'twice' if factor == 2 else f'x{factor:g}'} as fast"
            for stage, factor in self.faster.items()
        ]
        return ", ".join(filter(None, [self.rewrite, words.settings(self.changes), *speed_ups]))


class Advisor:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._run = predictor.run

    @property
    def scalable(self) -> list[str]:
        """The settings that get a curve."""
        return [self._run.worker_setting, *(["num_threads"] if self._run.is_dali else [])]

    def gains(self, setting: str, given: Settings | None = None) -> dict[int, float]:
        """The gain at each step of a setting, from its least until well past where gains stop."""
        current = self._run.settings[setting]
        reach = max(8, 2 * current, math.ceil(self._run.cores.given / self._run.cores.ranks))
        gains: dict[int, float] = {}
        for value in sorted({*_STEPS, current, *([0] if setting == "num_workers" else [])}):
            before = [*gains.values()]
            is_flat = len(before) > 2 and max(before[-2:]) <= max(before[:-2]) / _NEAR_THE_TOP
            # Far past what the run saw, the assumption that storage keeps up is all that a point would show.
            if value > current and ((value > reach and is_flat) or value > 4 * reach):
                break
            gains[value] = self.predictor.gain({**(given or {}), setting: value})
        return gains

    def curve(self, setting: str) -> dict[int, Prediction]:
        return {value: self.predictor.predict({setting: value}) for value in self.gains(setting)}

    def cheapest_at_the_top(self, setting: str, given: Settings | None = None, least: int = 0) -> tuple[int, float]:
        """The least value that fits in memory and comes near the best, with its gain."""
        gains = {
            value: gain
            for value, gain in self.gains(setting, given).items()
            if value >= least and self._fits({**(given or {}), setting: value})
        }
        top = max(gains.values(), default=1.0)
        current = self._run.settings[setting]
        return next(((value, gain) for value, gain in gains.items() if gain >= _NEAR_THE_TOP * top), (current, 1.0))

    @cached_property
    def gain_from_more_workers(self) -> float:
        """The verdict's "will not help" and the advice both come from this, so they cannot disagree."""
        current = self._run.settings[self._run.worker_setting]
        # Fewer workers may do as well as more, which does not make more useless.
        value, gain = self.cheapest_at_the_top(self._run.worker_setting, least=current)
        return gain if value > current else 1.0

    def _fits(self, changes: Settings) -> bool:
        return self.predictor.memory.footprint(self.predictor.settings_with(changes)).obstacle is None

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        """Best first: single changes, then their best combination if it adds much, then savings."""
        singles = [changes for changes in self._candidates({}) if self.predictor.gain(changes) >= WORTHWHILE]
        best = max((self.predictor.gain(changes) for changes in singles), default=1.0)
        combined = self.best_settings
        if len(combined) > 1 and self.predictor.gain(combined) >= WORTHWHILE * best:
            singles.append(combined)
        gains = sorted(map(self.suggest, singles), key=lambda suggestion: -round(suggestion.prediction.gain, 1))
        return gains[:4] + self._savings(gains)

    @cached_property
    def best_settings(self) -> Settings:
        """Take the best single change, and repeat while another is still worth making."""
        chosen: Settings = {}
        for _ in range(3):
            options = [{**chosen, **changes} for changes in self._candidates(chosen)]
            # Among near equals the first wins, and the safest changes come first.
            top = max(map(self.predictor.gain, options), default=0.0)
            if top < WORTHWHILE * self.predictor.gain(chosen):
                break
            chosen = next(option for option in options if self.predictor.gain(option) >= _NEAR_THE_TOP * top)
        return {name: value for name, value in chosen.items() if value != self._run.settings[name]}

    @property
    def recommendation(self) -> Settings:
        """The cheapest settings that reach the top."""
        return self.best_settings or next((saving.changes for saving in self._savings([])), {})

    def _candidates(self, given: Settings) -> list[Settings]:
        run, now = self._run, self.predictor.settings_with(given)
        found: list[Settings] = [{name: self.cheapest_at_the_top(name, given)[0]} for name in self.scalable]
        if run.is_dali:
            found.append(self.deeper("prefetch_queue_depth", given))
            if now["source_queue_depth"]:
                found.append(self.deeper("source_queue_depth", given))
                # A per-batch source needs a queue as deep as its workers are many, so try the two together.
                both = [{"py_num_workers": n, "source_queue_depth": n} for n in (2, 3, 4, 6, 8, 12, 16)]
                if any(source["per_batch"] and not source["stateful"] for source in run.loader.sources):
                    found.append(self._least([b for b in both if b["py_num_workers"] > now["py_num_workers"]], given))
        elif now["num_workers"]:
            found.append(self.deeper("prefetch_factor", given))
            if run.epochs.height > 1:
                found.append({"persistent_workers": True})
            if now["in_order"] is not None:  # older versions of torch lack it
                found.append({"in_order": False})
        return [c for c in found if any(now[name] != value for name, value in c.items()) and self._fits({**given, **c})]

    def deeper(self, setting: str, given: Settings) -> Settings:
        """The least depth of a queue that gains what depth can. Empty if that is not worthwhile."""
        depth = self.predictor.settings_with(given)[setting]
        return self._least([{setting: value} for value in (2, 3, 4, 8, 16) if value > depth], given)

    def _least(self, options: list[Settings], given: Settings) -> Settings:
        options = [option for option in options if self._fits({**given, **option})]
        if not options or (top := self.predictor.gain({**given, **options[-1]})) < WORTHWHILE * self.predictor.gain(
            given
        ):
            return {}
        return next(option for option in options if self.predictor.gain({**given, **option}) >= _NEAR_THE_TOP * top)

    def _savings(self, gains: list[Suggestion]) -> list[Suggestion]:
        """Fewer workers, where that is no slower and nothing better was said of them."""
        run, setting = self._run, self._run.worker_setting
        fewer = [n for n, gain in self.gains(setting).items() if 0 < n < run.worker_count and gain >= 0.98]
        if not fewer or any(setting in suggestion.changes for suggestion in gains):
            return []
        # The workers that idle now are the ones that a deeper queue or a persistent cache would put to use.
        best = self.best_settings
        if self.predictor.gain({**best, setting: fewer[0]}) < _NEAR_THE_TOP * self.predictor.gain(best):
            return []
        prediction = self.predictor.predict({setting: fewer[0]})
        saved = -prediction.footprint.extra
        if saved < _MEMORY_WORTH_SAVING and 2 * fewer[0] > run.worker_count:
            return []
        note = f"the same speed, and {words.size(saved)} less memory" if saved >= 1e6 else "the same speed"
        return [Suggestion({setting: fewer[0]}, prediction, note)]

    def suggest(self, changes: Settings, faster: dict[str, float] | None = None) -> Suggestion:
        run, prediction = self._run, self.predictor.predict(changes, faster)
        notes, risks = [], []
        if changes.get("persistent_workers") and not run.settings["persistent_workers"]:
            risks.append("Later changes to the dataset, such as set_epoch, no longer reach the workers.")
        if changes.get("in_order") is False:
            risks.append("Batches arrive in a different order in each run.")
        if (prediction.settings.get("prefetch_factor") or 0) > prefetch_factor(run.settings):
            risks.append("The sampler runs further ahead of the loop.")
        if changes.get("num_threads", 0) > run.settings.get("num_threads", 0) and run.cores.free >= 0.5:
            notes.append(f"{words.count(run.cores.free, 'core')} free")
        if prediction.footprint.extra >= 1e7:
            notes.append(f"about {words.size(prediction.footprint.extra)} more memory")
        if changes.get("num_workers") and not run.worker_count:
            risks.append("Each worker has its own copy of the dataset, and costs memory.")
        if run.loader.facts.get("stream") and changes.get("num_workers", 0) > 1 >= run.worker_count:
            risks.append("Unless the stream shards itself by get_worker_info(), every worker yields all of it.")
        if "persistent_workers" in changes and run.cache and is_reshuffled(run):
            notes.append("grows with more epochs, as each worker fills its own cache")
        return Suggestion(changes, prediction, "; ".join(notes) or None, " ".join(risks) or None, faster or {})

    def if_rewritten(self, rewrite: str, effect: Settings) -> Suggestion | None:
        """What lifting a limit would bring, with the present workers or else with enough of them."""
        setting = self._run.worker_setting
        has_enough = self.predictor.gain(effect) >= 1.5
        changes = {} if has_enough else {setting: self.cheapest_at_the_top(setting, effect)[0]}
        if self.predictor.gain({**effect, **changes}) < WORTHWHILE:
            return None
        return replace(self.suggest({**effect, **changes}), changes=changes, rewrite=rewrite)

    def if_faster(self, stage: str, factor: float = 2) -> Suggestion | None:
        """What speeding up the code itself would bring, for causes that no setting touches."""
        if stage not in self.predictor.stages or self.predictor.gain({}, {stage: factor}) < WORTHWHILE:
            return None
        return self.suggest({}, {stage: factor})
