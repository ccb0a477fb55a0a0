"""What can be known of a stage only as it is built: the line that adds it, and the Python that it will call."""

import re
import sys
from types import FrameType
from typing import Any, NamedTuple

from looptrace.libraries.tensorflow import CALLBACKS, DATASETS, FUNCTIONS
from looptrace.probes.callers import CallSite, call_site, is_own_file, is_users_file
from looptrace.probes.introspection import name_of
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder

probe = Probe("tf.data")

_MAY_BE_RANDOM = re.compile("Random|SampleDistorted|Multinomial|Rng|Call$|If$|While$|Case$|PyFunc")
_GENERATORS_OWN = ("get_next_id", "finalize_py_func")


class Origin(NamedTuple):
    site: CallSite
    is_the_users: bool
    """Their own code added it, and not a library that they called."""


class Callback(NamedTuple):
    token: str
    """What TensorFlow calls it by."""
    how: str
    """"py_function", "numpy_function" or "from_generator"."""
    function: str


class Traced(NamedTuple):
    """A stage's function, once TensorFlow has made a graph of it."""

    callbacks: list[Callback]
    is_fixed: bool
    """Nothing in its graph could give another result in another epoch."""


origins, traced_functions = Attachments(), Attachments()


def is_called_by_the_user() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and (is_own_file(file := frame.f_code.co_filename) or "/tensorflow/python/" in file):
        if file.endswith("/readers.py"):  # These add a stage of their own for the files' names.
            return False
        frame = frame.f_back
    return frame is not None and is_users_file(frame.f_code.co_filename)


def is_inside_a_stage(recorder: Recorder) -> bool:
    return getattr(recorder.local, "tf_callbacks", None) is not None


@probe.around(DATASETS, "DatasetV2.__init__")
def _add_a_stage(recorder: Recorder, dataset: Any, /, *_: object, **__: object) -> Hook:
    if not is_inside_a_stage(recorder):
        origins.set(dataset, Origin(call_site(), is_called_by_the_user()))
        yield None


@probe.around(FUNCTIONS, "StructuredFunctionWrapper.__init__")
def _trace_a_function(recorder: Recorder, wrapper: Any, /, *_: object, **__: object) -> Hook:
    """One that returns a dataset has that dataset's callbacks too."""
    outer, found = getattr(recorder.local, "tf_callbacks", None), list[Callback]()
    recorder.local.tf_callbacks = found
    _result, error = yield None
    recorder.local.tf_callbacks = outer
    if outer is not None:
        outer += found
    elif error is None:
        graph = getattr(wrapper.function, "graph", None)
        is_fixed = graph is not None and not any(_MAY_BE_RANDOM.search(op.type) for op in graph.get_operations())
        traced_functions.set(wrapper, Traced(found, is_fixed))


@probe.around(DATASETS, "DatasetV2._GeneratorState.__init__")
def _name_a_generator(recorder: Recorder, state: Any, generator: Any) -> Hook:
    recorder.local.tf_generator = name_of(generator)
    yield None


@probe.around(CALLBACKS, "_internal_py_func")
def _name_a_callback(recorder: Recorder, func: Any, *_: object, use_eager_py_func: bool = False, **__: object) -> Hook:
    name = name_of(func)
    if name == "generator_py_func":
        recorder.local.tf_callback = "from_generator", getattr(recorder.local, "tf_generator", "generator")
    elif name not in _GENERATORS_OWN:
        recorder.local.tf_callback = "py_function" if use_eager_py_func else "numpy_function", name
    yield None
    recorder.local.tf_callback = None


@probe.around(CALLBACKS, "FuncRegistry.insert")
def _register_a_callback(recorder: Recorder, *_: object) -> Hook:
    if is_inside_a_stage(recorder) and (named := getattr(recorder.local, "tf_callback", None)):
        token, _error = yield None
        recorder.local.tf_callbacks.append(Callback(str(token), *named))
