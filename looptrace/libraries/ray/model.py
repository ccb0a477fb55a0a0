"""How a Ray dataset runs under other settings, where each setting is typed, and the words for it."""

import math
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct, field

from looptrace.libraries.ray import CONCURRENCIES, MOST_THREADS, NUM_BLOCKS, PREFETCH_BATCHES
from looptrace.libraries.ray.plan import READS, Operator, Step, label_of_step
from looptrace.libraries.ray.sizing import cpus_to_fit, room_for
from looptrace.plugins import Setting, Settings
from looptrace.profile.chain import IN_THE_LOOP
from looptrace.profile.graph import Blocks, Stage, Work
from looptrace.profile.model import Edit, LoaderModel
from looptrace.profile.phrases import PHRASES

CUTTING, IN_THREADS, MOVING = "cut batches", "format and collate", "finalize"
BARRIER = "wait for every block"

_FIXED = Setting("workers", "workers", ())  # for a pool that no argument sizes
_BLOCKS_A_WORKER = 4
# While any other task runs, the executor looks at them all every 0.1 s. It takes one look to collect a task's block,
# and another to see that the task has ended. A long task has had part of the first by the time that it is done.
SHORT_TASK_S, _LONG_TASK_S = 0.2, 0.13
_PHRASES = {
    "library": "Ray",
    "loader": "iterator",
    "collate": "collate_fn",
    "fetches": "blocks",
    "init": "The class's __init__",
    "spread": "enough blocks for every worker",
    "larger batches": "Use fewer and larger blocks, or raise batch_size",
    "use processes": "Do that work in map_batches, where Ray's workers run it",
    "rebuilt": "Ray starts a pool's actors anew in each epoch, so use a function in place of the class if it needs no "
    "set-up, or call .materialize() after it if its results are the same in every epoch.",
    "setup takes": "Ray takes {seconds} to start each epoch, in which no block is loaded.",
    "setup": "Make epochs longer, since Ray starts the dataset anew for each, or call .materialize() on it if it is "
    "the same in every epoch.",
    "limit threads": "Limit each task to {threads}: give its step runtime_env={{'env_vars': {{'OMP_NUM_THREADS': "
    "'{n}'}}}}, or raise its num_cpus so that fewer run at once.",
}


class Pool(Struct, kw_only=True):
    """An operator, and what was measured of it."""

    stage: str
    operator: Operator
    width: int = 1
    """How many of its tasks can run at once, if it has blocks for them."""
    block: float = 0.0
    """How many of the loop's batches one task makes. Zero for a barrier that runs none of the user's steps."""
    blocks: float | None = None
    """Its tasks in an epoch. None if no epoch was seen to its end."""
    follows_the_source: bool = False
    """It has a task for each of the source's blocks."""
    room: float = 0.0
    """See `sizing.room_for`."""
    running: int = 0
    """How many processes it could use without waiting for one to start."""
    name: str = ""
    """That of its costliest step."""
    was_often_idle: bool = False
    """It is a pool of tasks that had no block to work on for most of the time."""
    matters: bool = False
    """Its load is near enough to the busiest pool's for its setting to be worth trying."""
    is_mostly_reading: bool = False
    precedes_a_barrier: bool = False

    @property
    def setting(self) -> str:
        return self.operator["setting"] or _FIXED.name

    @property
    def worker(self) -> str:
        return "actor" if self.operator["kind"] == "actors" else "task"

    @property
    def starts_with_range(self) -> bool:
        return [step["name"] for step in self.operator["steps"][:1]] == ["range"]

    @property
    def can_grow(self) -> bool:
        """More of them might need more GPUs, or leave no CPU for the other operators."""
        return not self.operator["needs_more_than_cpus"] and (self.room > 0 or not self.operator["cpus"])


class Model(LoaderModel):
    pools: list[Pool] = field(default_factory=list)
    busiest: int | None = None
    """A place in `pools`. None if the threads in the loop's process are busier than any."""
    overhead: Work = Work()
    """Ray's own, between one of the busiest pool's tasks and the next."""
    cpus: float = 0.0
    """Those of the cluster that Ray left to the dataset."""
    ramp: float = 0.0
    """See `Operators.ramp`."""
    splits: int = 1
    gil: float = 1.0
    are_threads_costly: bool = False
    do_threads_compute: bool = True
    sees_operators: bool = True

    @property
    def _tuned(self) -> Pool | None:
        return None if self.busiest is None else self.pools[self.busiest]

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        def in_the_process(name: str, width: int = 1, gil: float = 0.0) -> Stage:
            is_tuned = name == IN_THREADS and not self._tuned
            return Stage(name, "loading", "threads", width, width + 1, gil=gil, is_tuned=is_tuned, blocks=Blocks())

        return [
            *(stage for pool in self.pools for stage in self._stages_of(pool, settings, spread)),
            in_the_process(CUTTING),
            in_the_process(IN_THREADS, threads_for(settings), gil=self.gil),
            in_the_process(MOVING),
            Stage(IN_THE_LOOP, "loading"),
        ]

    def _asked(self, pool: Pool, settings: Settings) -> int:
        return int(settings[pool.setting]) if pool.operator["setting"] else pool.width

    def _cpus_each(self, pool: Pool, count: int) -> float:
        """Its `num_cpus`, lowered if so many would not fit otherwise."""
        cpus = pool.operator["cpus"]
        if count <= pool.width or count * cpus <= pool.room:
            return cpus
        if not pool.starts_with_range:
            return cpus_to_fit(count, cpus, pool.room)
        apart: Operator = {**pool.operator, "kind": "tasks"}  # `range` cannot follow suit, so it is no longer fused.
        room = room_for(pool.operator, [*(each.operator for each in self.pools), apart], self.cpus)
        return cpus_to_fit(count, cpus, room)

    def _left_for(self, cpus: float, settings: Settings, but: Pool | None = None) -> int:
        """How many tasks of that size fit beside the pools that are kept busy."""
        counts = ((x, self._asked(x, settings)) for x in self.pools if x is not but and not self._yields(x, settings))
        return max(1, int((self.cpus - sum(count * self._cpus_each(x, count) for x, count in counts)) / cpus))

    def _yields(self, pool: Pool, settings: Settings) -> bool:
        """Whether it makes do with the CPUs that the others leave."""
        is_unsized = not pool.operator["limit"] and self._asked(pool, settings) == pool.width
        return pool.was_often_idle and is_unsized and pool.operator["cpus"] > 0

    def _overhead(self, pool: Pool, width: int) -> Work:
        if pool.operator["kind"] != "tasks":
            return self.overhead if pool is self._tuned else Work()
        if pool.was_often_idle:
            return Work(blocked=SHORT_TASK_S)
        measured = self.overhead if pool is self._tuned else Work()
        is_proven = pool is self._tuned and any(measured) and (width <= pool.width or pool.width > 1)
        return measured if is_proven else measured._replace(blocked=max(measured.blocked, _LONG_TASK_S))

    def _stages_of(self, pool: Pool, settings: Settings, spread: bool) -> Iterator[Stage]:
        asked, cpus, has_actors = self._asked(pool, settings), pool.operator["cpus"], pool.worker == "actor"
        more = settings[NUM_BLOCKS.name] / self.settings[NUM_BLOCKS.name] if pool.follows_the_source else 1.0
        if spread and pool.blocks:
            more = max(more, _BLOCKS_A_WORKER * max(2, asked) / pool.blocks)
        most = max(1, round(pool.blocks * more)) if pool.blocks else asked
        width = min(asked, most, self._left_for(cpus, settings, pool) if self._yields(pool, settings) else asked)
        blocks = Blocks(
            size=pool.block / more,
            overhead=self._overhead(pool, width),
            shared_among=self.splits,
            running=pool.running if has_actors or pool is self._tuned else math.inf,
            ramp=0.0 if has_actors else self.ramp,
            precedes_a_barrier=pool.precedes_a_barrier,
        )
        if pool.starts_with_range and len(pool.operator["steps"]) > 1 and self._cpus_each(pool, asked) != cpus:
            apart, count = (
                blocks._replace(overhead=Work(blocked=SHORT_TASK_S), running=math.inf),
                self._left_for(cpus, settings),
            )
            yield Stage("range", "overhead", "threads", count, 2 * width + 2, blocks=apart)
        if pool.block:
            yield Stage(
                pool.stage,
                "loading",
                "processes",
                width,
                2 * width + 2,
                shards=most if pool.blocks and most <= asked else None,
                restarts_each_epoch=has_actors,
                is_tuned=pool is self._tuned,
                blocks=blocks,
            )
        if pool.operator["kind"] == "barrier":
            yield Stage(BARRIER, "overhead", "threads", buffer=1, blocks=Blocks(math.inf))

    def keeps_workers(self, settings: Settings | None = None) -> bool:
        return all(pool.operator["kind"] != "actors" for pool in self.pools)

    @cached_property
    def worker_count(self) -> int:
        return int(self.settings[self._tuned.setting]) if self._tuned else threads_for(self.settings)

    def tunable(self, settings: Settings) -> list[Setting]:
        declared = {setting.name: setting for setting in CONCURRENCIES}

        def of(pool: Pool) -> Setting:
            setting = declared.get(pool.setting, _FIXED)
            if not pool.can_grow:
                return setting._replace(candidates=())
            is_range_alone = pool.starts_with_range and len(pool.operator["steps"]) == 1
            most = max(pool.width, pool.room / (pool.operator["cpus"] or 1)) if is_range_alone else math.inf
            return setting._replace(candidates=tuple(count for count in setting.candidates if count <= most))

        threads = [PREFETCH_BATCHES] if PREFETCH_BATCHES.name in settings else []
        others = [of(x) for x in self.pools if x.matters and x.operator["setting"] and x is not self._tuned]
        blocks = [NUM_BLOCKS] if NUM_BLOCKS.name in settings and self._tuned and self._tuned.follows_the_source else []
        if self._tuned:
            first = of(self._tuned)._replace(raised_with=NUM_BLOCKS.name if blocks else None)
            return [first, *others, *blocks, *threads * self.are_threads_costly]
        return [threads[0]._replace(role="workers") if threads else _FIXED, *others]

    def edits(self, settings: Settings) -> list[Edit]:
        found = [
            edit
            for pool in self.pools
            if pool.setting in settings
            for edit in self._sizes(pool, settings[pool.setting])
        ]
        if NUM_BLOCKS.name in settings:
            read = _edit({NUM_BLOCKS.name: settings[NUM_BLOCKS.name]}, self.pools[0].operator["steps"][0])
            if found and found[0][1:] == read[1:]:
                read.arguments.update(found.pop(0).arguments)
            found.insert(0, read)
        if PREFETCH_BATCHES.name in settings:
            found.append(Edit({PREFETCH_BATCHES.name: settings[PREFETCH_BATCHES.name]}, "In the iterator"))
        # The change is known by the place of its first edit, which should be the step that costs the time.
        costliest = f"In {self._tuned.name}" if self._tuned else None
        return sorted(found, key=lambda edit: edit.where != costliest) or super().edits(settings)

    def _sizes(self, pool: Pool, count: int) -> Iterator[Edit]:
        """Fused steps stay fused only if they are all given the same arguments.

        `compute` overrules `concurrency`, which Ray has deprecated outside reads, so it is right whichever is there.
        """
        steps, fitting = pool.operator["steps"], self._cpus_each(pool, count)
        cpus = {} if fitting == pool.operator["cpus"] else {"num_cpus": fitting}
        for step in (step for step in steps if not (cpus and step["name"] == "range")):
            is_the_actor = pool.worker == "actor" and step is steps[-1]
            size: Settings = {"compute": f"ray.data.{'Actor' if is_the_actor else 'Task'}PoolStrategy(size={count})"}
            if step["name"] in READS:
                size = {"concurrency": count}
            if arguments := (size if is_the_actor or step["is_sized"] or pool.worker == "task" else {}) | cpus:
                yield _edit(arguments, step)

    def assumptions(self, settings: Settings) -> list[str]:
        found = []
        if self.do_threads_compute and threads_for(settings) > 1 == threads_for(self.settings):
            found.append("collate_fn holds the GIL whenever it computes: one thread alone cannot show otherwise.")
        if not self.sees_operators:
            found.append("The dataset's operators, which were not recorded, keep up.")
        if self._tuned and not self._tuned.blocks and settings[self._tuned.setting] > self.worker_count:
            found.append(f"The dataset has enough blocks for that many {self._tuned.worker}s.")
        return found

    def topics_for(self, cause: str) -> set[str]:
        return {"Operators"} if cause == "stragglers" else set()

    @property
    def phrases(self) -> dict[str, str]:
        if not (pool := self._tuned):
            raising = "Raise prefetch_batches from {count}. Up to four threads then format and collate batches."
            return PHRASES | _PHRASES | {"worker": "batching thread", "fetches": "batches", "raise": raising}
        name = _literally(pool.name)
        splitting = f"call .repartition({{blocks}}) before {name}"
        if pool.follows_the_source:
            splitting = "give the read override_num_blocks={blocks}"
        elif pool.is_mostly_reading:
            splitting = "store the data in {blocks} files"
        own = {
            "worker": pool.worker,
            "more": f"More {pool.worker}s for {name}",
            "raise": f"Run more than {{count}} at once, with the compute argument of {name}.",
            "few blocks": f"Each {pool.worker} of {name} takes a whole block, and an epoch has only {{blocks}}.",
            "more blocks": f"Make more blocks: {splitting}.",
        }
        return PHRASES | _PHRASES | own


def _edit(arguments: Settings, step: Step) -> Edit:
    call = label_of_step(step) if step["function"] else f"the {step['name']}"
    return Edit(arguments, f"In {call}{'' if step['place'] else ' that feeds the loop'}", step["place"])


def threads_for(settings: Settings) -> int:
    """How many threads format and collate."""
    return int(min(max(1, settings.get(PREFETCH_BATCHES.name, 1)), MOST_THREADS))


def _literally(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
