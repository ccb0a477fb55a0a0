"""The loader keeps up, and the loop's own step is the limit. This is also the answer when no lever gains."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.findings.hotspots import hotspots_of, stands_out
from looptrace.profile.waits import FEWEST_BATCHES, HARDLY_WAITS

_GPU_FULL = 0.95


class ConsumerBound(Cause):
    order = 2

    def is_certain(self) -> bool:
        return self.loader.batches >= FEWEST_BATCHES and 1 / self.loader.greatest_gain >= _GPU_FULL

    def describe(self) -> Finding:
        if self.is_certain():
            return self._gpu_is_full()
        loader, share = self.loader, self.loader.wait_share()
        rest, reason = "The rest is the training step.", "the training step is the limit"
        advice = f"To go faster, {self._about_the_step()}."
        if slower := [other.name for other in loader.partners if other.wait_share() > HARDLY_WAITS]:
            rest, reason = f"It also waits for {words.listing(slower)}.", f"the loop waits for {slower[0]}"
            advice = f"This loader is fast enough: see {slower[0]}."
        step = (1 - share) * loader.recurring_seconds / max(1, loader.recurring_batches)
        return Finding(
            "consumer-bound",
            f"{self._how_long_it_waited()} {rest}",
            advice,
            {"wait_fraction": share, "step_seconds": step},
            window=loader.typical_stretch,
            advice_is="no change",
            reason=f"the loader keeps up, and {reason}",
        )

    def _how_long_it_waited(self) -> str:
        loader, share = self.loader, self.loader.wait_share()
        warm_up = loader.seconds - loader.recurring_seconds if loader.warm_up_seconds else 0.0
        the = f"Leaving out {words.duration(warm_up)} of warm-up, the" if warm_up > 0.01 * loader.seconds else "The"
        if not loader.is_timed_on_the_device:
            return f"{the} loop waited for this loader {words.percent(share)} of the time."
        on_host = sum(loader.recurring_waits.values()) / loader.recurring_seconds
        return f"{the} GPU sat idle for this loader {words.percent(share)} of the time." + words.when(
            on_host > share + HARDLY_WAITS,
            f" The host waited {words.percent(on_host)}, but the GPU had work queued meanwhile.",
        )

    def _about_the_step(self) -> str:
        """With a GPU, the step's costliest line is only where the host happens to wait for it."""
        lines = [each for each in hotspots_of(self.loader, None) if each["stage"] == "step" and stands_out(each)]
        if (self.loader.device and not self.loader.unseen_device) or not lines:
            return self.loader.phrases["profile the step"]
        return f"speed up the step, starting with its costliest line, {lines[0]['place']}"

    def _gpu_is_full(self) -> Finding:
        share, busy = self.loader.wait_share(), 1 / self.loader.greatest_gain
        return Finding(
            "consumer-bound",
            f"The loop waited for data {words.percent(share)} of the time, but the GPU was "
            f"{words.percent(busy)} busy throughout, with work that the loop had queued.",
            "Unless another program was using that GPU, the loader is fast enough: profile the step.",
            {"wait_fraction": share, "gpu_busy": busy},
            window=self.loader.typical_stretch,
            advice_is="no change",
            reason="the GPU is kept busy while the loop waits",
        )
