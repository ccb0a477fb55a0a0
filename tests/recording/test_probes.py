"""Patches and spans, in this process."""

import asyncio
import inspect
import pickle
import traceback
from types import SimpleNamespace

import pytest

import looptrace
from looptrace.launch.folder import RunFolder
from looptrace.probes.failures import note_failure
from looptrace.read import read_run
from looptrace.record import session
from looptrace.record.imports import start_tracing
from looptrace.record.probe import Probe


@pytest.fixture
def run(tmp_path):
    folder = RunFolder(tmp_path / "run", "test", {})
    start_tracing(str(folder.capture))
    yield folder.path
    session.stop()
    folder.release()


def divide(a, b=1):
    return a / b


def fails_before(recorder, *_):
    raise KeyError("ours")
    yield


def fails_after(recorder, *_):
    yield
    raise KeyError("ours")


def watches(recorder, *_):
    yield


@pytest.mark.parametrize("hook", [fails_before, fails_after])
def test_a_hook_that_fails_turns_its_probe_off_and_the_call_goes_on(run, hook):
    wrapped = Probe("division").wrap(divide, hook)
    assert [wrapped(6, 2), wrapped(6, 3)] == [3, 2]
    (problem,) = (note for note in looptrace.load(run).summary["notes"] if "probe" in note)
    assert "The probe for division failed" in problem and "KeyError" in problem


def test_a_wrapper_is_absent_from_tracebacks_and_signatures(run):
    wrapped = Probe("division").wrap(divide, watches)
    with pytest.raises(ZeroDivisionError) as caught:
        wrapped(1, 0)
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["divide"]
    assert inspect.getfullargspec(wrapped) == inspect.getfullargspec(divide)


def test_undoing_a_patch_spares_one_made_on_top_of_it(run):
    library = SimpleNamespace(divide=divide)
    undo = Probe("division").patch(library, "divide", watches)
    ours = library.divide
    library.divide = theirs = lambda *args: ours(*args)
    undo()
    assert library.divide is theirs and theirs(4, 2) == 2


def use_spans():
    @looptrace.span
    def bare():
        return 1

    @looptrace.span("waiting")
    async def coroutine():
        return 2

    with pytest.raises(LookupError), pickle.loads(pickle.dumps(looptrace.span('<b>"é"'))):
        raise LookupError
    return bare(), asyncio.run(coroutine()), inspect.iscoroutinefunction(coroutine)


def test_spans_as_blocks_and_decorators(run):
    assert use_spans() == (1, 2, True)
    expected = [('<b>"é"', "raised"), ("use_spans.<locals>.bare", "done"), ("waiting", "done")]
    assert read_run(run).spans.select("name", "outcome").rows() == expected


def test_spans_do_nothing_when_not_tracing():
    assert use_spans() == (1, 2, True)
    assert session.recorder() is None


@pytest.mark.parametrize(
    ("error", "exhausted"),
    [
        (OSError(24, "Too many open files"), "descriptors"),
        (RuntimeError("received 0 items of ancdata"), "descriptors"),
        (RuntimeError("unable to write to file </torch_1_2>: No space left on device (28)"), "shm"),
        (OSError(28, "No space left on device"), None),
    ],
)
def test_an_error_says_what_ran_out(run, error, exhausted):
    for _ in range(2):
        note_failure(session.recorder(), error)
    (process,) = read_run(run).processes
    assert [note["exhausted"] for note in process.notes if note["topic"] == "raised"] == [exhausted]


@pytest.mark.parametrize("variable", ["RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"])
def test_whoami_needs_no_trace(monkeypatch, variable):
    monkeypatch.setenv(variable, "3")
    assert (looptrace.whoami().role, looptrace.whoami().rank) == ("main", 3)
