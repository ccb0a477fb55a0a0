"""Describes a dataset as a list of stages, from its sources to the loop."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from looptrace.libraries.tensorflow.probe.building import Callback, origins, traced_functions
from looptrace.probes.callers import CallSite, call_site
from looptrace.probes.introspection import attributes, name_of

AUTOTUNE = -1

_MOST_STAGES = 64
_VARIANTS = re.compile(
    r"^_|Dataset|V\d+|Impl|\(.*|Parallel|Legacy|Finite|Forever|Infinite|Empty|Memory|^File|Padded|From"
)
_UNSEEN = ("Options", "Restructured", "DenseToRagged")
_NAMES = {
    "TensorSlice": "from_tensor_slices",
    "Tensor": "from_tensors",
    "DirectedInterleave": "sample_from_datasets",
    "Variant": "dataset",
}


@dataclass(eq=False)
class Stage:
    kind: str
    """As TensorFlow's C++ names it, without the marks of its variants."""
    name: str
    inputs: list["Stage"]
    site: CallSite
    is_the_users: bool
    function: str | None = None
    callbacks: list[Callback] = field(default_factory=list)
    is_fixed: bool = True
    arguments: dict[str, int] = field(default_factory=dict)
    """Those of its whole numbers that bear on its speed."""

    def upstream(self) -> Iterator["Stage"]:
        """All that feed it, and then itself."""
        for stage in self.inputs:
            yield from stage.upstream()
        yield self


def kind_of(name: str) -> str:
    return _VARIANTS.sub("", name)


def datasets_in(dataset: Any) -> Iterator[Any]:
    """It, and its first input, and so on to its source."""
    while dataset is not None:
        yield dataset
        dataset = next(iter(dataset._inputs()), None)


def site_of(dataset: Any) -> CallSite:
    """A loader is named by the line of its source, which is known at every later stage.

    The line of its last stage comes after its callers, to tell apart two that share a source.
    """
    sites = [origin.site for each in datasets_in(dataset) if (origin := origins.get(each))] or [call_site()]
    return (*sites[-1][:3], sites[0][0])


def describe(dataset: Any, budget: Iterator[int] | None = None) -> Stage:
    """Its last stage. Beyond a number of stages, each of the rest stands for all that feeds it."""
    budget = budget or iter(range(1, _MOST_STAGES))
    fields = attributes(dataset)
    if type(dataset).__name__ == "DatasetV1Adapter":
        return describe(fields["_dataset"], budget)
    own, inputs = kind_of(type(dataset).__name__), dataset._inputs()
    if own in _UNSEEN and len(inputs) == 1:
        return describe(inputs[0], budget)
    origin, is_a_reader = origins.get(dataset), "_impl" in fields
    stage = Stage(
        kind_of(type(fields["_impl"]).__name__) if is_a_reader else own,
        f"{own}Dataset" if is_a_reader else _NAMES.get(own) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", own).lower(),
        [describe(each, budget) for each in inputs] if next(budget, 0) else [],
        origin.site if origin else (),
        bool(origin and origin.is_the_users),
    )
    for name in ("num_parallel_calls", "batch_size", "buffer_size", "cycle_length"):
        if not is_a_reader and (value := _whole_number(fields.get(f"_{name}"))) is not None:
            stage.arguments[name] = value
    for wrapper in () if is_a_reader else dataset._functions():
        known = traced_functions.get(wrapper)
        stage.function = wrapper._func.__name__ if isinstance(wrapper._func, type) else name_of(wrapper._func)
        stage.is_fixed = stage.is_fixed and bool(known and known.is_fixed)
        stage.callbacks += known.callbacks if known else []
    if stage.function == "flat_map_fn" and stage.callbacks:  # the dummy that from_generator starts from is no stage
        stage.name, stage.function, stage.inputs = "from_generator", None, []
    return stage


def _whole_number(value: Any) -> int | None:
    if type(value).__name__ == "EagerTensor" and value._shape_tuple() == ():
        value = value._numpy().item()
    return value if type(value) is int else None


def elements_in_a_batch(last: Stage, each: float = 1.0) -> Iterator[tuple[Stage, float]]:
    """For every stage, as far as batch sizes say. A filter's or a flat_map's effect is known only once it has run."""
    for stage in last.inputs:
        yield from elements_in_a_batch(stage, each * last.arguments.get("batch_size", 1))
    yield last, each


def pool_threads(dataset: Any) -> int | None:
    """How many threads run its stages' functions, where the program has said. Otherwise there is one for each core."""
    context = sys.modules["tensorflow.python.eager.context"].context()
    size = dataset._options_attr.threading.private_threadpool_size or context.inter_op_parallelism_threads
    return size if type(size) is int and size > 0 else None
