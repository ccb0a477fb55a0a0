"""Runs the check's own passes on plain Python datasets, in real children, with no job around them."""

import json

import numpy as np

from looptrace.experiments.same_data.records import Check
from looptrace.probes.data_check.children import run_in_children
from looptrace.probes.data_check.orders import two_orders
from looptrace.probes.data_check.passes import Stream, by_index, one_workers_share
from looptrace.probes.data_check.randomness import Randomness
from looptrace.probes.data_check.streams import passes_over


def checked(passes, seconds=20.0, patience=60.0):
    results = run_in_children(passes, seconds, patience)
    return Check({name: list(map(json.loads, lines.splitlines())) for name, lines in results.items()})


def of_samples(load, count=12, sampler=None):
    def samples():
        yield {"loads_one_at_a_time": True}
        yield from by_index(lambda keys: load(keys[0]), range(count), 1, Randomness(load))

    order = {"order": lambda: two_orders(sampler, count, Randomness(sampler))} if sampler else {}
    return checked({"samples": samples, **order})


def of_a_stream(elements, workers=1):
    """`elements` takes a worker's number, and how many there are."""

    def stream(number=0, count=1):
        (randomness := Randomness(elements)).seed("worker", number)
        return Stream(lambda: iter(elements(number, count)), randomness)

    shares = {f"worker {n}": lambda n=n: one_workers_share(stream(n, workers), 10_000) for n in range(workers)}
    return checked(passes_over(stream) | shares)


def picture(seed, side=64):
    """Smooth, and in colour."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:side, :side] / side
    waves = [np.sin(random.uniform(3, 14) * x + random.uniform(3, 14) * y + random.uniform(0, 6)) for _ in range(3)]
    return (np.stack(waves, axis=-1) * 90 + [140, 120, 100]).astype(np.uint8)
