"""Measures a torchdata Loader."""

from typing import ClassVar

import polars as pl

from looptrace.libraries.nodes import PIN_MEMORY
from looptrace.libraries.nodes.model import Model
from looptrace.profile.chain import ChainModel
from looptrace.reduce.chain import ChainTrace
from looptrace.reduce.sums import work_in


class Reader(ChainTrace):
    essential_probes: ClassVar = {"torchdata.nodes", "worker processes"}
    model_type = Model

    def measure_model(self) -> ChainModel:
        model = super().measure_model()
        for link in self.links:
            if (link.name, link.runs_on) == (PIN_MEMORY, "prefetcher"):
                link.role = "transfer"
        return model

    def cost_of(self, link: int) -> pl.DataFrame:
        return pl.concat([super().cost_of(link), work_in(self.of_kind("pin").filter(source=link))])
