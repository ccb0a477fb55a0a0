"""The wrapper in Python and its twin in C++ are held to the same behaviour."""

import copy
import functools
import gc
import inspect
import os
import pickle
import signal
import sys
import traceback
import warnings
import weakref
from types import FunctionType
from unittest import mock

import pytest

from looptrace.launch.folder import RunFolder
from looptrace.record import session
from looptrace.record.imports import start_tracing
from looptrace.record.probe import Probe
from looptrace.record.stand_in import StandIn
from looptrace.record.timing import timed, timing_of


@pytest.fixture(params=["Python", pytest.param("C++", marks=pytest.mark.needs("g++"))])
def probe(request, tmp_path):
    folder = RunFolder(tmp_path / "run", "test", {"native": request.param == "C++"})
    start_tracing(str(folder.capture))
    assert (type(timed(Probe("x"), divide, Logging())) is FunctionType) == (request.param == "Python")
    yield Probe("division")
    session.stop()
    folder.release()


def divide(a, b=1):
    return a / b


class Divider:
    def divide(self, a, b=1):
        """Divides."""
        return a / b


class Logging:
    def __init__(self, before=lambda arguments: (arguments, "kept"), after=lambda: None):
        self.before, self.after, self.log = before, after, []

    def begin(self, recorder, arguments):
        assert recorder is session.recorder()
        return self.before(arguments)

    def end(self, call, result, error):
        self.log.append((call, result, error and type(error)))
        self.after()


def throw(error):
    raise error


def test_a_timing_sees_each_result_and_error_and_what_it_kept(probe):
    wrapped = timed(probe, divide, timing := Logging(lambda arguments: (arguments, *range(7))))
    assert wrapped(6, b=2) == 3 and timing_of(wrapped) is timing and timing_of(divide) is None
    with pytest.raises(ZeroDivisionError):
        wrapped(1, 0)
    assert timing.log == [(((6,), *range(7)), 3, None), (((1, 0), *range(7)), None, ZeroDivisionError)]


def test_it_may_ignore_a_call_or_replace_its_arguments(probe):
    wrapped = timed(probe, divide, timing := Logging(lambda arguments: ((8, 2),) if arguments[0] else None))
    assert (wrapped(0), wrapped(1), len(timing.log)) == (0, 4, 1)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_timing_that_fails_turns_its_probe_off_and_the_call_goes_on(probe, when):
    wrapped = timed(probe, divide, timing := Logging(**{when: lambda *_: throw(KeyError("ours"))}))
    assert [wrapped(6, 2), wrapped(6, 3)] == [3, 2]
    assert probe.has_failed and len(timing.log) == (when == "after")


def test_the_programs_error_is_unchanged_even_if_the_timing_fails_too(probe):
    with pytest.raises(ZeroDivisionError) as caught:
        timed(probe, divide, Logging(after=lambda: throw(KeyError("ours"))))(1, 0)
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["divide"]
    assert caught.value.__context__ is None and probe.has_failed and sys.exc_info() == (None, None, None)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_what_a_signals_handler_raises_inside_a_timing_reaches_the_program(probe, when, kind):
    wrapped = timed(probe, divide, Logging(**{when: lambda *_: signal.raise_signal(signal.SIGUSR1)}))
    previous = signal.signal(signal.SIGUSR1, lambda *_: throw(kind()))
    try:
        with pytest.raises(kind):
            wrapped(1)
        with pytest.raises(kind) as caught:
            wrapped(1, 0)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not probe.has_failed
    assert isinstance(caught.value.__context__, ZeroDivisionError) == (when == "after")


def test_a_warning_names_the_caller(probe):
    wrapped = timed(probe, lambda: warnings.warn("old", stacklevel=2), Logging())
    with pytest.warns(UserWarning) as caught:
        wrapped()
    assert caught[0].filename == __file__


def test_a_timed_method_binds_pickles_and_copies_as_a_function_does(probe):
    signature = inspect.signature(Divider().divide)
    session.on_stop(probe.time(Divider, "divide", timing := Logging()))
    method, divider = Divider.divide, Divider()
    assert (divider.divide(6, 2), method(divider, 6, 3), functools.partial(divider.divide, 6)(6)) == (3, 2, 1)
    assert len(timing.log) == 3 and divider.divide == divider.divide and divider.divide.__self__ is divider
    assert (method.__name__, method.__doc__, inspect.signature(divider.divide)) == ("divide", "Divides.", signature)
    assert pickle.loads(pickle.dumps(method)) is copy.deepcopy(method) is weakref.ref(method)() is method
    assert inspect.iscode(method.__code__) and type(method.__globals__) is dict
    assert pickle.loads(pickle.dumps(divider.divide))(8, 2) == 4


def test_a_timed_method_can_be_mocked_as_a_function_can(probe):
    session.on_stop(probe.time(Divider, "divide", timing := Logging()))
    real = Divider.divide
    assert inspect.isfunction(real) and inspect.getsourcefile(inspect.unwrap(real)) == __file__
    with mock.patch.object(Divider, "divide", autospec=True, side_effect=real):
        assert (Divider().divide(6, 2), len(timing.log)) == (3, 1)


@pytest.mark.parametrize("probe", [pytest.param("C++", marks=pytest.mark.needs("g++"))], indirect=True)
def test_a_pickle_or_a_copy_of_the_programs_own_callable_has_no_wrapper(probe):
    wrapped = timed(probe, original := functools.partial(divide, 6), Logging())
    for twin in (pickle.loads(pickled := pickle.dumps(wrapped)), copy.deepcopy(wrapped)):
        assert type(twin) is functools.partial and twin is not original and twin(2) == 3
    assert b"looptrace" not in pickled


def test_a_stand_in_is_timed_and_is_otherwise_the_programs_own_callable(probe):
    stand_in = StandIn(timed(probe, original := functools.partial(divide, 6), timing := Logging()))
    stand_in.name = "half"
    assert (stand_in(2), len(timing.log), stand_in.args, original.name) == (3, 1, (6,), "half")
    assert isinstance(stand_in, functools.partial) and stand_in in {original} and repr(stand_in) == repr(original)
    for twin in (pickle.loads(pickle.dumps(stand_in)), copy.deepcopy(stand_in)):
        assert type(twin) is functools.partial and twin is not original and twin(2) == 3
    with pytest.raises(ZeroDivisionError) as caught:
        stand_in(0)
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["divide"]


def test_it_keeps_nothing_alive(probe):
    class Quiet(Logging):
        def end(self, call, result, error):
            pass

    gc.disable()
    try:
        for function in (lambda value: value, lambda value: int("x")):
            wrapped, reference = timed(probe, function, Quiet()), weakref.ref(value := Divider())
            try:  # noqa: SIM105
                wrapped(value)
            except ValueError:
                pass
            del value
            assert reference() is None
    finally:
        gc.enable()
    owner = Divider()
    owner.divide, reference = timed(probe, owner.divide, Quiet()), weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None, "a cycle through a wrapper is collected"


@pytest.mark.parametrize("stop", [session.stop, lambda: session.recorder().control.close()])
def test_a_call_that_outlasts_the_trace_is_ended_and_later_ones_are_passed_on(probe, stop):
    wrapped = timed(probe, lambda action: action(), timing := Logging())
    wrapped(stop)
    assert (wrapped(int), len(timing.log)) == (0, 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_timed_with_a_recorder_of_its_own(probe):
    wrapped, parents = timed(probe, divide, timing := Logging()), session.recorder()
    if (child := os.fork()) == 0:
        os._exit(wrapped(1) != 1 or len(timing.log) != 1 or probe.has_failed or session.recorder() is parents)
    assert os.waitpid(child, 0)[1] == 0
