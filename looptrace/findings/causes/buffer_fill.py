"""A stream fills a buffer, as for shuffling, before it yields its first sample in each epoch."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.simulate.changes import Change

_FULL_FROM_THE_START = Change(reliefs=("read-ahead",))


class BufferFill(Cause):
    order, role = 10, "loading"

    def lever(self) -> Change | None:
        return _FULL_FROM_THE_START if self.is_evident() else None

    def is_evident(self) -> bool:
        """Not if the buffer only waits while the library's threads run a stage that takes most of the time."""
        stages = (stage for stage in self.loader.stream_stages if stage.is_on_threads and stage.role != "read")
        return self.loader.read_ahead > 0 and not any(stage.share > 0.5 for stage in stages)

    def describe(self) -> Finding:
        loader, (seconds, window) = self.loader, self.loader.first_fetch
        held = loader.read_ahead * (loader.settings.get("batch_size") or 1)
        held = round(held, -1 if held > 20 else 0)
        return Finding(
            "buffer-fill",
            f"{'Each worker' if loader.worker_processes else 'The stream'} reads about {held:,.0f} samples before it "
            f"yields its first, as a shuffle buffer does. That takes {words.duration(seconds)} in every epoch.",
            "Use a smaller buffer and shuffle the shards too, or let it yield while it fills, or make the stream "
            "endless so that it fills once. Keeping workers alive does not keep the buffer.",
            {"buffered_samples": held, "fill_seconds": seconds},
            window=window,
            reason="the stream fills a buffer before its first batch in every epoch",
            rewrite=("a buffer that is already full", _FULL_FROM_THE_START),
        )
