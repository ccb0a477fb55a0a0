"""Measures a toyload Loader."""

from typing import ClassVar

from looptrace.reduce.chain import ChainTrace
from looptrace_toyload.model import Model


class Reader(ChainTrace):
    essential_probes: ClassVar = {"toyload"}
    model_type = Model
