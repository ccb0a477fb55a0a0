"""Draws a training program from a seed. Nothing here knows what limits it: that is measured."""

import random
from dataclasses import dataclass, replace
from typing import Any

Settings = dict[str, Any]

_SECONDS = 2.0  # roughly how long a program runs with its own settings
_CORES = 2


@dataclass(frozen=True)
class Data:
    """One loader. Times are milliseconds a sample, on average."""

    kind: str
    cpu: float
    latency: float
    spread: str
    sampler: str
    payload: str
    batch_size: int
    settings: Settings
    batches: int = 0
    shards: int = 0
    slowdown: float = 1.0
    """How many times longer samples take in the last third of the job."""


@dataclass(frozen=True)
class Recipe:
    seed: int
    loaders: dict[str, Data]
    """"Training", and perhaps "Validation" or, zipped with the first, "Unlabelled"."""
    epochs: int
    step_cpu: float
    step_wait: float
    first_step: float
    prefetch_thread: bool
    ranks: int
    meet_every: int
    slow_rank: float
    """How many times longer the last rank's samples take."""


def _pick(rng: random.Random, weights: dict[Any, float]) -> Any:
    return rng.choices(list(weights), list(weights.values()))[0]


def _data(rng: random.Random, kinds: dict[str, float]) -> Data:
    kind, workers = _pick(rng, kinds), _pick(rng, {0: 2, 1: 2, 2: 4, 4: 3, 8: 1})
    cpu, latency = _pick(rng, {(0.1, 1): 4, (1, 0): 2, (0.5, 1): 2, (0.05, 0.2): 1})
    scale, is_indexed = rng.uniform(1.5, 5), kind not in ("stream", "buffered", "pipeline")
    settings = {
        "num_workers": workers,
        "prefetch_factor": _pick(rng, {2: 5, 1: 1}),
        "persistent_workers": rng.random() < 0.2,
    }
    if kind == "pipeline":
        settings = {"py_num_workers": rng.choice((1, 2, 4)), "num_threads": rng.choice((1, 2))}
    return Data(
        kind,
        cpu * scale,
        max(latency, 0.5 * (kind == "locked")) * scale,
        spread=_pick(rng, {"even": 3, "lognormal": 4, "rare": 3, "bimodal": 1}),
        sampler=_pick(rng, {"in order": 3, "shuffled": 5, "weighted": 1, "mining": 1}) if is_indexed else "none",
        payload=_pick(rng, {"number": 3, "image": 3, "record": 2}),
        batch_size=rng.choice((4, 8, 16)),
        settings=settings,
        shards=rng.choice((1, 2, 3, 48, 48)),
        slowdown=_pick(rng, {1.0: 5, 4.0: 1}),
    )


def draw(seed: int) -> Recipe:
    rng = random.Random(f"recipe {seed}")
    kinds = {"map": 8, "batched": 1, "cached": 2, "locked": 1, "stream": 2, "buffered": 1, "pipeline": 1.5}
    training = _data(rng, kinds)
    shape = _pick(rng, {"alone": 4, "validated": 2, "zipped": 1, "threaded": 1, "ranks": 2})
    shape = "alone" if training.kind == "pipeline" else shape
    ranks = rng.choice((2, 2, 3)) if shape == "ranks" else 1
    step = rng.uniform(2, 10) if rng.random() < 0.5 else rng.uniform(10, 30)
    step_cpu = step * _pick(rng, {0.0: 3, 0.3: 2, 1.0: 1})
    epochs = rng.choice((3, 4)) if training.kind == "cached" else _pick(rng, {1: 4, 2: 2, 4: 2})
    workers = next(iter(training.settings.values()))
    if training.kind in ("stream", "buffered", "locked"):
        workers = min(workers, 1 if training.kind == "locked" else training.shards)
    loading = training.batch_size * (training.cpu + training.latency) * (2 + training.slowdown) / 3
    computing = ranks * (training.batch_size * training.cpu + step_cpu) / _CORES
    pace = max(loading / workers, step, computing) if workers else loading + step
    batches = max(12, round(1000 * _SECONDS / pace / epochs))
    loaders = {"Training": replace(training, batches=batches)}
    if shape in ("validated", "zipped"):
        other = replace(_data(rng, {"map": 1}), batch_size=4, slowdown=1.0)
        name, count = ("Validation", max(6, batches // 4)) if shape == "validated" else ("Unlabelled", batches)
        loaders[name] = replace(other, batches=count)
    return Recipe(
        seed,
        loaders,
        epochs,
        step_cpu,
        step - step_cpu,
        first_step=_pick(rng, {0: 5, 400: 1}),
        prefetch_thread=shape == "threaded",
        ranks=ranks,
        meet_every=rng.choice((1, 1, 4, 8)),
        slow_rank=rng.choice((1.0, 1.0, 2.5)),
    )


def changes_to_try(recipe: Recipe) -> list[Settings]:
    """Each is applied to every loader. Settings far slower than the program's own are left out, to save time."""
    own = recipe.loaders["Training"].settings
    if "py_num_workers" in own:
        changes: list[Settings] = [{"py_num_workers": n} for n in (1, 2, 4, 8) if 2 * n >= own["py_num_workers"]]
        changes += [{"num_threads": 1}, {"num_threads": 2}, {"num_threads": 4}, {"source_queue_depth": 4}]
        changes += [{"py_num_workers": 8, "num_threads": 2}]
    else:
        changes = [{"num_workers": n} for n in (0, 1, 2, 4, 8, 16) if 2 * max(n, 0.5) >= own["num_workers"]]
        others: list[Settings] = [{"prefetch_factor": 8}, {"in_order": False}]
        others += [{"persistent_workers": True}] if recipe.epochs > 1 else []
        changes += others if own["num_workers"] else []
        changes += [{"num_workers": 8, **others[-1]}]
    return [change for change in changes if any(own.get(name) != value for name, value in change.items())]
