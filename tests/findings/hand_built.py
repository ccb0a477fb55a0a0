"""Profiles built from a few numbers, so that a test's truth is arithmetic and owes nothing to the simulator.

Times are given in milliseconds a batch. `rank()` alone is a DataLoader whose 2 workers are each blocked for 40 ms a
batch, beside a step of 5 ms: a batch comes every 20 ms, and the loop waits for 15 of them. There is no warm-up.

    assert found("cache-lost", rank(epochs=3, cache=Cache(name="seen", entries=64, samples=64, refills=2)))
    assert not found("cache-lost", rank(epochs=3))
"""

import numpy as np
from msgspec import structs

from looptrace.findings.finding import Case
from looptrace.findings.verdict import judge
from looptrace.profile.cores import Cores
from looptrace.profile.evidence import Epoch, ProcessRecord, Time
from looptrace.profile.job import AFTER, START_UP, LaunchProfile, RankProfile, merge
from looptrace.profile.launch import Launch
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.waits import LOADING_BLOCKED, RUNNING
from looptrace.profile.workload import BatchCosts, EpochEdges, Period, StageCost, Steps
from looptrace.simulate.groups import simulators_of

BATCH_SIZE = 8
SECOND = 10**9
_SETTINGS = {"batch_size": BATCH_SIZE, "prefetch_factor": 2, "persistent_workers": False, "in_order": True}
_ONCE = {"spawn": "startup", "start-up": "startup", "shut-down": "startup", "prepare": "setup", "draw": "sampler"}
_ONCE |= {"first-use": "overhead", "stream-end": "overhead"}


def cost(role, cpu=0, blocked=0, shared=0, helpers=0):
    """What a stage takes alone. Each time is one number, or an array with an entry for each batch."""
    return StageCost(role, np.column_stack(np.broadcast_arrays(cpu, blocked, shared, helpers)) / 1e3)


def rank(
    workers=2, blocked=40, cpu=0, step=5, waits=None, batches=96, epochs=1, number=0, *,
    stages=None, settings=None, model=None, kind="torch", cores=16, core_use=None, worker_records=(), **fields,
):  # fmt: skip
    """One rank with one loader, whose `batches` are divided evenly among its `epochs`.

    `blocked`, `cpu`, `step` and each value of `waits` is a number, or a list that is repeated over the batches.
    `waits` is what the loop was seen to wait, by the parts in `profile.waits`. By default nothing but the number of
    workers limits loading. `stages` adds or replaces a `cost` by name. `settings`, `model` and `core_use` override
    the loader's settings, its model's fields and those of its `Cores`, and `fields` any of `LoaderProfile`,
    whose own `workers` is given as `worker_records`.
    """
    blocked, cpu, step = (np.resize(each, batches).astype(float) for each in (blocked, cpu, step))
    if waits is None:
        wait = ((blocked + cpu) / workers - step).clip(0) if workers else blocked + cpu
        waits = {LOADING_BLOCKED if blocked.sum() > cpu.sum() else RUNNING: wait}
    waits = {part: np.resize(each, batches) / 1e3 for part, each in waits.items()}
    wait, step = sum(waits.values(), np.zeros(batches)), step / 1e3
    steps = _steps(wait, step)
    seconds, waited, by_part = steps.length.sum(), wait.sum(), {part: each.sum() for part, each in waits.items()}
    on_cpu, off_cpu = cpu.sum() / 1e3, blocked.sum() / 1e3
    loading, busy_cores = Time(batches, on_cpu + off_cpu, on_cpu, 0, off_cpu, on_cpu), on_cpu / seconds
    machine = Cores(machine=cores, logical=cores, given=cores, allowed=cores, loading=busy_cores, own=busy_cores)
    passes = [_epoch(at, steps.take(rows)) for at, rows in enumerate(np.split(np.arange(batches), epochs))]
    loader = LoaderProfile(
        name="train", kind=kind, rank=number, host="host",
        main=ProcessRecord(pid=100 + number, label="main process"),
        model_fields={"settings": {"num_workers": workers, **_SETTINGS, **(settings or {})}, **(model or {})},
        batches=batches, samples=batches * BATCH_SIZE, epoch_count=epochs, epochs=passes, active=[(0, passes[-1].end)],
        seconds=seconds, recurring_seconds=seconds, recurring_batches=batches,
        waited=waited, lost_seconds=waited, lost_alone=waited,
        waits=by_part, recurring_waits=by_part, lost_waits=by_part,
        loading=loading, worker_loading=loading if workers else Time(), stepping=Time(batches, step.sum()),
        seconds_per_sample=loading.mean / BATCH_SIZE, cores=structs.replace(machine, **(core_use or {})),
        worker_processes=workers * epochs, generations=epochs if workers else 0, workers_with_data=workers,
        workers_busy=min(1.0, loading.seconds / workers / seconds) if workers else 0.0,
        costs=_costs({"load": cost("loading", cpu, blocked), **(stages or {})}, passes, workers),
    )  # fmt: skip
    loader = structs.replace(loader, workers=list(worker_records), **fields)
    parts, loops = {START_UP: 0.0, loader.name: seconds, AFTER: 0.0}, [steps] if loader.costs else []
    return RankProfile(rank=number, loaders=[loader], loops=loops, main_loaders=[loader.name], parts=parts)


def _steps(wait, step):
    """The step is spent off the CPU, as when it waits for a GPU."""
    count, left = len(wait), np.cumsum(wait + step)
    return Steps(
        loaders=["train"], number=np.arange(count), weight=np.ones(count), loader=np.zeros(count, int),
        row=np.arange(count), length=wait + step, work=np.outer(step, [0, 1, 0, 0]),
        got=((left - step) * SECOND).round().astype(int), left=(left * SECOND).round().astype(int),
        periods=np.full((count, 1), Period.IN_A_PASS | Period.RECURRING | Period.STEADY, np.uint8),
    )  # fmt: skip


def _epoch(number, steps):
    seconds, end = steps.length.sum(), int(steps.left[-1])
    return Epoch(
        number=number, start=end - round(seconds * SECOND), end=end, first_batch=int(steps.got[0]), seconds=seconds,
        batches=len(steps), samples=len(steps) * BATCH_SIZE, waited=seconds - steps.work.sum(),
    )  # fmt: skip


def _costs(stages, epochs, workers):
    each = epochs[0].batches
    row = np.arange(each * len(epochs))
    return BatchCosts(
        stages={name: cost(role) for name, role in _ONCE.items()} | stages,
        epochs=[EpochEdges(epoch.number * each, epoch.start, False, True) for epoch in epochs],
        weight=np.ones(len(row)), worker=row % each % workers if workers else np.full(len(row), -1),
        phase=np.zeros(len(row), np.uint8), is_first_epoch=row < each, turn=row % each,
        left_in_epoch=(each - row % each).astype(float), repeated=(row >= each) * 1.0, earlier_loads=row // each * 1.0,
    )  # fmt: skip


def job(*ranks, seconds=0, **launch):
    """The ranks as one launch on one host, which lasts at least `seconds`. `launch` overrides fields of `Launch`."""
    end = max(int(max(loader.seconds, seconds) * SECOND) for each in ranks for loader in each.loaders)
    facts = {"name": "run", "host": "host", "time": 0, "booted": {"host": 0}, "ended": end, "status": 0} | launch
    return merge([LaunchProfile(launch=Launch(**facts), ranks=list(ranks), duration=end, loader_count=1)], [])


def case(*ranks, **launch):
    """Of the first rank's loader."""
    loader = ranks[0].loaders[0]
    return Case(loader, simulators_of(job(*ranks, **launch)).get(loader))


def verdict(*ranks, **launch):
    return judge(case(*ranks, **launch))


def findings(*ranks, **launch):
    """The cause comes first. This is quicker than `verdict`, which also searches for suggestions."""
    return judge(case(*ranks, **launch), is_advised=False).findings


def found(finding_id, *ranks, **launch):
    """The first rank's finding of this id, or None."""
    return next((each for each in findings(*ranks, **launch) if each.id == finding_id), None)
