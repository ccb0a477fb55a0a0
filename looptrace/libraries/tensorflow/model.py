"""How a tf.data pipeline runs: its stages under other settings, and the words for it."""

import math
from collections.abc import Iterator

from msgspec import Struct, field

from looptrace.libraries.tensorflow import NUM_PARALLEL_CALLS, PREFETCH
from looptrace.plugins import WIDTHS, Setting, Settings
from looptrace.profile.chain import in_batches
from looptrace.profile.graph import STEPS_GIL, Role, Stage
from looptrace.profile.model import Edit, LoaderModel

_MOST_PARTS, _DEEPEST = 16, 64
_WORTH_AN_EDIT = 0.1  # of loading's time

_PHRASES = {
    "library": "TensorFlow",
    "loader": "dataset",
    "worker": "thread",
    "source's thread": "one thread",
    "raise": "Raise num_parallel_calls in the costliest map.",
    "no workers": "The costliest stage works on one element at a time",
    "use processes": "Write that function in TensorFlow's ops, or load in a keras.utils.PyDataset with "
    "use_multiprocessing=True",
    "parallel": "Have that stage yield only paths or indices, and do the work in a map with num_parallel_calls. For "
    "files, use interleave or num_parallel_reads.",
    "setup": "If a shuffle's buffer holds the whole epoch, shuffle before the costly stages. Otherwise use "
    ".repeat() and one iterator for all epochs.",
    "larger batches": "Use larger batches",
    "profile the step": "profile the step, for example with tf.profiler",
}


class Link(Struct, kw_only=True):
    """One of the user's stages, as TensorFlow ran it."""

    name: str
    place: tuple[str, int] | None = None
    per_batch: float = 1.0
    width: int = 0
    """How many elements it worked on at once, or zero if it ran in its consumer's thread."""
    most_width: int = 0
    """The most that the user's `num_parallel_calls` could make that. Zero if they have no such argument to give."""
    is_fused: bool = False
    """It is a map that writes straight into a batch, and begins the next only once that has been taken."""
    buffer: int = 0
    """In elements, for a prefetch that is not the last stage."""
    role: Role = "loading"
    share: float = 0.0
    """Of loading's time."""
    gil: float | None = None
    """None unless it calls Python."""


class Model(LoaderModel):
    links: list[Link] = field(default_factory=list)
    busiest: int = 0
    pool_threads: int = 1
    """How many threads run all the maps' functions."""
    prefetch_at: tuple[str, int] | None = None
    """The user's own prefetch at the end, if there is one."""
    is_prefetch_tuned: bool = False
    """TensorFlow chooses that buffer's size, or has added the buffer itself."""

    @property
    def phrases(self) -> dict[str, str]:
        return super().phrases | _PHRASES

    def stages(self, settings: Settings, spread: bool = False) -> list[Stage]:
        calls, depth = settings[NUM_PARALLEL_CALLS.name], min(settings[PREFETCH.name], _DEEPEST)
        is_changed = calls != self.settings[NUM_PARALLEL_CALLS.name]
        widths = (min(calls, x.most_width) if is_changed and x.most_width else x.width for x in self.links)
        stages = [stage for number, width in enumerate(widths) for stage in self._stages_of(number, width)]
        relay = [Stage("relay", "overhead", "prefetcher", buffer=depth)] if depth else []
        return [*stages, *relay, STEPS_GIL, Stage("loop", "overhead")]

    def _stages_of(self, number: int, width: int) -> Iterator[Stage]:
        link, is_tuned = self.links[number], number == self.busiest
        head, *rest = stage_names(number, link)
        if not width:
            yield from (Stage(name, link.role, is_tuned=is_tuned and name == head) for name in (head, *rest))
            if link.buffer:
                buffer = in_batches(link.buffer, link.per_batch)
                yield Stage("relay", "overhead", "prefetcher", buffer=buffer)
            return
        # A thread of its own takes elements from the stages before it.
        yield Stage("relay", "overhead", "prefetcher", buffer=1)
        parts = min(_MOST_PARTS, math.ceil(link.per_batch))
        ahead = math.ceil(width / parts) + (not link.is_fused and parts > 1)
        yield Stage(head, link.role, "threads", width, ahead, parts, gil=link.gil or 0.0, is_tuned=is_tuned)
        yield from (Stage(name, link.role, "pool") for name in rest)

    def tunable(self, settings: Settings) -> list[Setting]:
        """Fewer threads would save nothing."""
        least, most = self.settings[NUM_PARALLEL_CALLS.name], self.links[self.busiest].most_width
        calls = NUM_PARALLEL_CALLS._replace(candidates=tuple(n for n in WIDTHS if least <= n <= most))
        return [calls] if self.is_prefetch_tuned or not self._last_place else [calls, PREFETCH]

    @property
    def _last_place(self) -> tuple[str, int] | None:
        return next((link.place for link in reversed(self.links) if link.place), None)

    def edits(self, settings: Settings) -> list[Edit]:
        found = []
        if calls := settings.get(NUM_PARALLEL_CALLS.name):
            for number, link in enumerate(self.links):
                is_behind = link.share >= _WORTH_AN_EDIT and link.width < min(calls, link.most_width)
                if is_behind or number == self.busiest:
                    arguments = {NUM_PARALLEL_CALLS.name: min(calls, link.most_width or calls)}
                    found.append(Edit(arguments, f"In the {link.name}", link.place))
            if calls > self.pool_threads:
                where = "In a tf.data.Options() that you pass to .with_options() after the stage"
                found.append(Edit({"threading.private_threadpool_size": calls}, where, self._last_place))
        if PREFETCH.name in settings:
            where = "In the prefetch" if self.prefetch_at else "In a new .prefetch() after the stage"
            found.append(Edit({"buffer_size": settings[PREFETCH.name]}, where, self.prefetch_at or self._last_place))
        return found

    def topics_for(self, cause: str) -> set[str]:
        return {"Threads"} if cause in ("cpu-saturated", "cpu-restricted") else set()


def stage_names(number: int, link: Link) -> list[str]:
    """One that calls Python is two stages in the simulation: its callbacks, and then TensorFlow's own part of it."""
    name = f"{link.name} {number}"
    return [name] if link.gil is None else [name, f"{name} ops"]
