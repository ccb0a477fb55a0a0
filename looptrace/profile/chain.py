"""The model of a loader that passes elements down a chain of stages, some of which have threads or processes."""

import math
from collections.abc import Iterator
from typing import ClassVar

from msgspec import Struct, field, structs

from looptrace.plugins import WIDTHS, Library, Setting, Settings
from looptrace.profile.graph import Role, Stage
from looptrace.profile.model import LoaderModel
from looptrace.profile.phrases import PHRASES

IN_THE_LOOP = "in the loop"
"""The stage for whatever runs in the loop's own thread after the last link."""

_MOST_PARTS, _DEEPEST = 16, 64


class Link(Struct, kw_only=True):
    """One stage of the chain, as its probe described it, and what was measured of it."""

    name: str
    runs_on: str
    width: int
    buffer: int
    """In elements."""
    per_batch: float
    """How many of its elements go into a batch."""
    buffer_unit: int = 1
    """How many elements each unit of the buffer's setting stands for."""
    ordered: bool = True
    settings: dict[str, str] = field(default_factory=dict)
    """The names of the loader's settings that give its "width", "buffer" and "ordered"."""
    role: Role = "loading"
    gil: float = 0.0


class ChainModel(LoaderModel):
    """Links that share a setting's name change together, and the loader's own value is its busiest link's."""

    library: ClassVar[Library]

    links: list[Link] = field(default_factory=list)
    busiest: int = 0

    @classmethod
    def without_a_pool(cls) -> Settings:
        """What a chain with no pool reports: zero for the library's first setting that counts workers, if any does."""
        names = [setting.name for setting in cls.library.settings if setting.role in ("workers", "threads")]
        return dict.fromkeys(names[:1] or ["workers"], 0)

    @property
    def phrases(self) -> dict[str, str]:
        return PHRASES | {"source's thread": "one thread"}

    def links_under(self, settings: Settings) -> list[Link]:
        def changed(link: Link) -> Settings:
            names = link.settings.items()
            found = {part: settings[name] for part, name in names if settings[name] != self.settings[name]}
            return found | ({"buffer": found["buffer"] * link.buffer_unit} if "buffer" in found else {})

        return [structs.replace(link, **changed(link)) for link in self.links]

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        links = enumerate(self.links_under(settings))
        return [
            *(stage for number, link in links for stage in self.stages_of(number, link)),
            Stage(IN_THE_LOOP, "loading"),
        ]

    def stages_of(self, number: int, link: Link) -> Iterator[Stage]:
        name, each = stage_name(number, link), max(link.per_batch, 1e-3)
        if link.runs_on == "prefetcher":
            yield Stage(name, link.role, "prefetcher", buffer=in_batches(link.buffer, each))
        elif not (link.width and "width" in link.settings):
            yield Stage(name, link.role, is_tuned=number == self.busiest)
        else:
            ahead, is_threads = link.buffer or 2 * link.width, link.runs_on != "processes"
            if number:  # The pool has a thread of its own that takes elements from the stages before it.
                yield Stage("draw elements", "overhead", "prefetcher", buffer=1)
            width, parts = min(link.width, ahead), min(_MOST_PARTS, math.ceil(each))
            yield Stage(
                name,
                link.role,
                "threads" if is_threads else "processes",
                width,
                max(in_batches(ahead, each), math.ceil(width / parts)),
                parts,
                ordered=link.ordered,
                parts_held=round(parts * max(0.0, 1 - ahead / each)),
                restarts_each_epoch=not is_threads,
                gil=link.gil * is_threads,
                is_tuned=number == self.busiest,
            )

    def tunable(self, settings: Settings) -> list[Setting]:
        names, declared = self.links[self.busiest].settings, {each.name: each for each in self.library.settings}
        # Whichever setting gives the busiest pool its width counts as the number of workers.
        name = names.get("width") or next(iter(self.without_a_pool()))
        workers = declared.get(name, Setting(name, "workers", WIDTHS, needs_code=True))
        found = [workers._replace(role="workers", candidates=workers.candidates if "width" in names else ())]
        if "ordered" in names and settings[name] > 1:
            found.append(declared[names["ordered"]])
        for name in dict.fromkeys(link.settings["buffer"] for link in self.links if "buffer" in link.settings):
            deeper = (max(1, self.settings[name]) * times for times in (2, 4, 8))
            found.append(declared[name]._replace(candidates=tuple(n for n in deeper if n <= declared[name].most)))
        return found

    def assumptions(self, settings: Settings) -> list[str]:
        link = self.links[self.busiest]
        if link.runs_on != "processes" and link.width < 2 and link.gil >= 1 and settings[self.worker_setting] > 1:
            return ["Loading holds the GIL whenever it computes, since no stack showed otherwise."]
        return []


def stage_name(number: int, link: Link) -> str:
    return f"{link.name} {number}"


def in_batches(elements: int, per_batch: float) -> int:
    return min(_DEEPEST, max(1, round(elements / per_batch)))
