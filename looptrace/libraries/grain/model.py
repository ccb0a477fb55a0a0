"""How a Grain dataset is built, and the words for it."""

from looptrace.libraries.grain import LIBRARY, NUM_THREADS
from looptrace.plugins import WIDTHS, Setting, Settings
from looptrace.profile.chain import IN_THE_LOOP, ChainModel, Link, in_batches, stage_name
from looptrace.profile.graph import Stage

_PHRASES = {
    "library": "Grain",
    "worker": "reading thread",
    "init": "worker_init_fn",
    "raise": "Raise {setting} from {count}.",
    "parallel": "Do the costly work in a MapDataset, before to_iter_dataset(), or add .mp_prefetch().",
    "use processes": "Add .mp_prefetch(grain.MultiprocessingOptions(num_workers=...)), and lower num_threads",
}
_NO_BUFFER = "Raise num_threads, and prefetch_buffer_size too: at 0 it turns the threads off."


def pool_in_workers(links: list[Link], busiest: int) -> int | None:
    """Where there are worker processes, the link whose threads run inside each of them."""
    has_workers = links[busiest].runs_on == "processes"
    return next((number for number, link in enumerate(links[:busiest]) if link.width and has_workers), None)


class Model(ChainModel):
    """Each of its processes, if it has any, runs all the stages before them, threads included."""

    library = LIBRARY

    @property
    def phrases(self) -> dict[str, str]:
        link, phrases = self.links[self.busiest], super().phrases | _PHRASES
        if "buffer" in link.settings and not link.buffer:
            return phrases | {"raise": _NO_BUFFER}
        return phrases | ({"worker": "worker"} if link.runs_on == "processes" else {})

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        links = self.links_under(settings)
        if (head := links[self.busiest]).runs_on != "processes":
            return super().own_stages(settings, spread)
        name, ahead = stage_name(self.busiest, head), head.width * in_batches(2 * head.buffer + 1, head.per_batch)
        stages = [Stage(name, "loading", "processes", head.width, ahead, restarts_each_epoch=True, is_tuned=True)]
        stages = stages if head.width else [Stage(name, "loading", is_tuned=True)]
        if (pool := pool_in_workers(self.links, self.busiest)) is not None:
            threads = max(1, min(links[pool].width, links[pool].buffer))
            stages.append(Stage(stage_name(pool, links[pool]), "loading", "pool", parts=threads))
        later = (stage for n, link in enumerate(links) if n > self.busiest for stage in self.stages_of(n, link))
        return [*stages, *later, Stage(IN_THE_LOOP, "loading")]

    def tunable(self, settings: Settings) -> list[Setting]:
        has_pool = pool_in_workers(self.links, self.busiest) is not None
        return super().tunable(settings) + ([NUM_THREADS._replace(candidates=WIDTHS)] if has_pool else [])
