"""Choosing the indices takes the time, in the loop's own thread."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.profile.graph import Cut
from looptrace.simulate.changes import Change


class SlowSampler(Cause):
    order, role, is_told_beside_others = 35, "sampler", True
    advice_for_a_phase = "The sampler is slow there."

    def lever(self) -> Change | None:
        return Change(cuts=(Cut("sampler"),)) if "sampler" in self.loader.roles else None

    def describe(self) -> Finding:
        loader, whole, draw = self.loader, self.loader.sampling.seconds, self.loader.seconds_once("draw")
        per_batch, share = max(0.0, whole - draw * loader.epoch_count) / loader.batches, loader.wait_share("sampler")
        cost = f"{words.duration(per_batch)} a batch"
        advice = "Make the sampler cheaper, for example by choosing many batches in one vectorised pass."
        if draw * loader.epoch_count > whole / 2:
            cost = f"{words.duration(draw)} once in each epoch, to draw its order"
            advice = "Draw fewer indices, draw them a part at a time as they are needed, or use longer epochs."
        return Finding(
            "slow-sampler",
            f"The sampler, {loader.sampler or 'which picks the indices'}, takes {cost}. "
            "The training loop waits for it each time.",
            advice,
            {"sampler_seconds_per_batch": per_batch, "seconds_per_epoch": draw, "share_of_time": share},
            reason="the time goes to the sampler, which runs in the main process",
            slow_part="sampler",
        )
