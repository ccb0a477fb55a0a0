"""A stream pauses as it runs out. Each worker does so in each epoch, so more workers do not divide that."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Effect, Finding
from looptrace.findings.streams import advice_of_its_library, called
from looptrace.packages import short_place
from looptrace.profile.graph import Cut
from looptrace.simulate.changes import Change
from looptrace.simulate.search import WORTHWHILE

_NO_PAUSE = Change(cuts=(Cut("stream-end"),))


class StreamEnd(Cause):
    order, role, tie = 12, "loading", 0.9

    def lever(self) -> Change | None:
        return _NO_PAUSE if self.loader.stream_end else None

    def is_evident(self) -> bool:
        return self._paused > self.loader.waited / 2

    def seconds_beside_others(self) -> float:
        loader, simulator = self.loader, self.case.trusted
        if not (loader.stream_end and simulator):
            return min(self._paused, loader.waited)
        gain = simulator.gain(loader, {loader.name: _NO_PAUSE})
        return loader.seconds * (1 - 1 / gain) if gain >= WORTHWHILE else 0.0

    @property
    def _paused(self) -> float:
        """Workers pause side by side, so this counts it once an epoch."""
        return self.loader.stream_end.seconds * self.loader.epoch_count if self.loader.stream_end else 0.0

    def describe(self) -> Finding:
        loader, end = self.loader, self.loader.stream_end
        assert end
        stage = next((stage for stage in loader.stream_stages if stage.holds_the_end), None)
        where = f", at {short_place(*end.line)}" if end.line else f", in {called(stage)}" if stage else ""
        return Finding(
            "stream-end",
            f"The stream takes {words.duration(end.seconds)} to end, once in every epoch{where}. More workers would "
            "each pay that in full.",
            (stage and advice_of_its_library(stage))
            or "Remove or shorten what the stream does after its last sample, or make it endless.",
            {"seconds_per_epoch": end.seconds, "epochs": loader.epoch_count},
            window=end.window,
            place=end.line or (stage.place if stage else None),
            effect=Effect(_NO_PAUSE, "without that pause"),
            reason="the stream pauses at the end of every epoch",
        )
