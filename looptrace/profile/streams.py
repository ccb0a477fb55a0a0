"""The stages of a stream, such as a read, a filter and a shuffle."""

from msgspec import Struct

from looptrace.profile.graph import LOADING, Cut


class StreamStage(Struct, kw_only=True):
    name: str
    """As its library calls it."""
    role: str = "other"
    """A `format.StageRole`."""
    function: str | None = None
    place: tuple[str, int] | None = None
    """The file and line that added it."""
    share: float
    """Of a sample's loading time, without the stages before it."""
    cpu_share: float
    """Of loading's CPU time."""
    blocked_share: float = 0.0
    """Of the time that loading was blocked."""
    elements_in: int | None = None
    """None for a stage that no other feeds."""
    elements_out: int = 0
    feeds: int | None = None
    """The place in the list of the stage that takes its elements."""
    is_one_off: bool = False
    """Most of its time went in one call in each process, so its share says little of a longer run."""
    holds_the_end: bool = False
    """The loader's `stream_end` is spent in it. Its shares leave that out."""
    is_on_threads: bool = False
    """The library runs it on threads of its own."""
    advice: str | None = None
    """Its library's own, in which `{stage}` stands for the stage."""
    cut: Cut | None = None
    """Where it runs in one of the graph's several stages that load: its shares of that one's costs."""

    def removal(self, part: float) -> tuple[Cut, ...]:
        """What goes from the loader's costs if that part of its time does."""
        cuts = [self.cut] if self.cut else [Cut(role, self.cpu_share, self.blocked_share) for role in LOADING]
        return tuple(Cut(cut.role, part * cut.cpu, part * cut.blocked) for cut in cuts)
