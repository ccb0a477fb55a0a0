"""Threads that a dataset starts, and the work that it gives to a ThreadPoolExecutor."""

from threading import Thread
from types import ModuleType
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.probes.inside.fetch_sampling import current
from looptrace.probes.introspection import name_of
from looptrace.record import session
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("threads inside samples")

_THREAD_COST = 40  # in spans: each thread is a lane, and a dataset may start several for every sample
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")  # their threads' lives are mostly idle


def _delegate(recorder: Recorder, work: Any, /, *_: object, **__: object) -> Hook:
    if fetch_sampler := current.fetch_sampler:
        recorder.attached.set(work, (fetch_sampler, fetch_sampler.is_open, current.stream_stage))
    yield None


def _help(recorder: Recorder, work: Any, kind: Kind, function: Any) -> Hook:
    if delegation := recorder.attached.get(work):
        fetch_sampler, is_timed, current.stream_stage = delegation
        current.fetch_sampler = fetch_sampler
        is_timed &= fetch_sampler.spent < fetch_sampler.most_spent or not current.stream_stage
        if is_timed and getattr(function, "__module__", None) not in _POOLS:
            fetch_sampler.spent += _THREAD_COST if kind is Kind.THREAD else 1
            event = recorder.begin(kind, fetch_sampler.subject(name_of(function)), UNKNOWN, UNKNOWN, fetch_sampler.tid)
            if kind is Kind.THREAD:  # `threading` does not know the new thread yet
                recorder.note("thread", tid=recorder.tid(), name=work._name)
            _, error = yield None
            event.end(error)


def _live(recorder: Recorder, thread: Any) -> Hook:
    return _help(recorder, thread, Kind.THREAD, getattr(thread, "_target", None) or thread)


def _work(recorder: Recorder, item: Any, *_: object) -> Hook:
    task = getattr(item, "task", None)  # from Python 3.14, the function with its arguments
    return _help(recorder, item, Kind.THREAD_TASK, task[0] if type(task) is tuple else getattr(item, "fn", item))


def watch_threads(_: ModuleType) -> None:
    """A library's probe calls this, so that a process with no loader in it keeps `Thread` as it is."""
    if not hasattr(Thread._bootstrap_inner, "__wrapped__"):  # type: ignore[attr-defined]
        session.on_stop(probe.patch(Thread, "start", _delegate))
        session.on_stop(probe.patch(Thread, "_bootstrap_inner", _live))  # not `run`, which subclasses replace


probe.around("concurrent.futures.thread", "_WorkItem.__init__")(_delegate)
probe.around("concurrent.futures.thread", "_WorkItem.run")(_work)
