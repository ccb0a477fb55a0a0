"""Measures a Grain dataset."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import polars as pl

from looptrace.libraries.grain.model import Model, pool_in_workers
from looptrace.read.tables import Loader
from looptrace.reduce.chain import ChainTrace


class Reader(ChainTrace):
    essential_probes: ClassVar = {"Grain", "worker processes"}
    model_type = Model

    @classmethod
    def dealt_among(cls, loader: Loader, link: int) -> int:
        """Grain's processes each run all that comes before them, and take turns to give the loop an element."""
        return int(next((later["width"] for later in loader.sources[link:] if later["runs_on"] == "processes"), 1))

    def utilisation(self, link: int) -> float:
        return math.inf if self.links[link].runs_on == "processes" else super().utilisation(link)

    @cached_property
    def _pool(self) -> int | None:
        return pool_in_workers(self.links, self.busiest)

    def cost_of(self, link: int) -> pl.DataFrame:
        """In a worker, what holds the GIL runs one after another, and the rest spreads over its threads."""
        if self._pool is None or link not in (self._pool, self.busiest):
            return super().cost_of(link)
        reading, held = super().cost_of(self._pool), self.gil[self._pool].held
        if link == self._pool:
            return reading.with_columns(pl.col("cpu") * (1 - held))
        return pl.concat([super().cost_of(link), reading.with_columns(pl.col("cpu") * held, blocked=0.0)])

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        return self.work_of(self.busiest if self._pool is None else self._pool).drop_nulls("worker_id")

    def other_loading(self) -> Iterator[tuple[str, int, pl.DataFrame]]:
        return (part for part in super().other_loading() if self._pool is None)
