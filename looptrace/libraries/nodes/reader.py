"""Measures a torchdata Loader."""

from typing import ClassVar

from looptrace.libraries.nodes.model import Model
from looptrace.reduce.chain import ChainTrace


class Reader(ChainTrace):
    essential_probes: ClassVar = {"torchdata.nodes", "worker processes"}
    model_type = Model
