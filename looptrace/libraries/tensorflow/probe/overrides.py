"""Imposes `--set`: on each map and interleave as it is added, and on the dataset as it is iterated."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from looptrace.libraries.tensorflow import INTERLEAVE, MAP, NUM_PARALLEL_CALLS, PREFETCH, TITLE
from looptrace.libraries.tensorflow.probe.building import is_called_by_the_user, is_inside_a_stage
from looptrace.libraries.tensorflow.probe.stages import datasets_in, kind_of, pool_threads, site_of
from looptrace.probes.callers import call_site
from looptrace.probes.loop import allowed_cores
from looptrace.probes.overrides import wanted
from looptrace.probes.wrappers import is_a_wrapper
from looptrace.record import session
from looptrace.record.probe import Probe, replace
from looptrace.record.recorder import Recorder
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

probe = Probe("--set")


def _parallel_calls(arguments: dict[str, Any]) -> int | None:
    """An interleave's order follows from its cycle's length, which would change too unless the user has given it."""
    recorder = session.recorder()
    if not recorder or is_inside_a_stage(recorder) or not is_called_by_the_user() or arguments.get("synchronous"):
        return None
    site = (*site_of(arguments["input_dataset"]), *call_site())
    calls: int | None = wanted(recorder, TITLE, site).get(NUM_PARALLEL_CALLS.name)
    if calls and "cycle_length" in arguments:
        return min(calls, cycle) if type(cycle := arguments["cycle_length"]) is int and cycle > 0 else None
    return calls


def _impose_on(name: str, module: ModuleType) -> Callable[[], None] | None:
    if not ((recorder := session.recorder()) and recorder.control.options.get("overrides")):
        return None
    signature = inspect.signature(original := getattr(module, name))

    @functools.wraps(original)
    @unseen_by_warnings
    def add_stage(*args: Any, **kwargs: Any) -> Any:
        try:
            (bound := signature.bind(*args, **kwargs)).apply_defaults()
            if not probe.has_failed and (calls := _parallel_calls(bound.arguments)):
                args, kwargs = (), bound.arguments | {NUM_PARALLEL_CALLS.name: calls}
        except Exception as failure:
            probe.fail(failure)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            drop_this_frame(error)
            raise

    return replace(module, name, add_stage)


probe.on_import(MAP)(functools.partial(_impose_on, "_map_v2"))
probe.on_import(INTERLEAVE)(functools.partial(_impose_on, "_interleave"))


def with_overrides(recorder: Recorder, dataset: Any) -> Any:
    """Calls run on one pool of threads, so more of them than it has threads would only queue."""
    if not recorder.control.options.get("overrides") or any(map(is_a_wrapper, datasets_in(dataset))):
        return dataset
    asked = wanted(recorder, TITLE, site_of(dataset))
    recorder.local.tf_callbacks = []  # so that the stages added here are not taken for the user's
    try:
        if (depth := asked.get(PREFETCH.name)) is not None:
            dataset = _with_prefetch(dataset, depth)
        if asked.get(NUM_PARALLEL_CALLS.name, 0) > (pool_threads(dataset) or len(allowed_cores() or ())):
            options = sys.modules["tensorflow.python.data.ops.options"].Options()
            options.threading.private_threadpool_size = asked[NUM_PARALLEL_CALLS.name]
            dataset = dataset.with_options(options)
    finally:
        recorder.local.tf_callbacks = None
    return dataset


def _with_prefetch(dataset: Any, depth: int) -> Any:
    """In place of any that it ends with."""
    kind = kind_of(type(dataset).__name__)
    if kind == "Options":
        return _with_prefetch(dataset._input_dataset, depth).with_options(dataset._options_attr)
    dataset = dataset._input_dataset if kind == "Prefetch" else dataset
    return dataset.prefetch(depth) if depth else dataset
