"""Times the stages of a stream, such as a read, a filter and a shuffle, as they call each other inside a fetch.

Each stage has a few words in the capture, to which every element adds, so its totals are exact. Its spans are thinned
as transforms' are. Only the libraries' classes are patched: their objects, which are pickled and hashed, gain nothing.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from types import FunctionType, GeneratorType
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind, StageRole, StageTally, Stream
from looptrace.probes.inside.fetch_sampling import FetchSampler, current
from looptrace.probes.introspection import name_of
from looptrace.record import session
from looptrace.record.clock import Moment
from looptrace.record.event_writer import Event
from looptrace.record.probe import Probe, replace
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

_MOST_STAGES, _LONGEST_NAME = 200, 100
_STREAM_STAGE, _ELEMENTS, _HELPED = Kind.STREAM_STAGE, int(StageTally.ELEMENTS), int(StageTally.HELPED)


class Stage(NamedTuple):
    """What a stage is known by, in every process and in every copy of its stream."""

    name: str
    role: StageRole = "other"
    function: str | None = None
    identity: str = ""
    """Whatever else tells it from a stage of the same name and function."""
    is_inner: bool = False
    """It runs inside the stage that calls it, as decoding does inside a read, and does not feed that one."""
    has_pool: bool = False
    """It gives its own work to threads, and waits for them."""
    advice: str | None = None
    """What to do if it is costly, where only its library knows. `{stage}` stands for its name and place."""

    @classmethod
    def calling(cls, name: str, role: StageRole, functions: list[Any], position: int = 0) -> "Stage":
        """One that runs the user's functions. Their first lines tell one lambda from another."""
        lines = [each.__code__.co_firstlineno for each in functions if type(each) is FunctionType]
        return cls(name, role, ", ".join(map(name_of, functions))[:_LONGEST_NAME], str([position, *lines]))

    @property
    def label(self) -> str:
        return f"{self.name} {self.function}" if self.function else self.name

    @property
    def key(self) -> str:
        return f"{self.label}@{self.identity}"


class _Tally:
    """One stage's words in this process. The stages that it calls are its `inputs`, so they form a tree."""

    def __init__(self, probe: Probe, sampler: FetchSampler, stage: Stage, consumer: "_Tally | None") -> None:
        segment, offset = sampler.recorder.writer.reserve(Stream.SAMPLES, 8 * StageTally.SIZE)
        words = segment.words[offset // 8 :]
        self.words, self.in_fetch, self.on_threads, self.between = (
            words[at:] for at in (0, StageTally.IN_FETCH, StageTally.ON_THREADS, StageTally.BETWEEN)
        )
        self.stage, self.sampler, self.at = stage, sampler, segment.file_offset + offset
        self.subject = sampler.subject(stage.label)
        self.inputs: dict[Stage, _Tally] = {}
        if not sampler.recorder.writer.has_failed:
            where = {"subject": sampler.loader_subject, "at": self.at, "consumer": consumer and consumer.at}
            sampler.recorder.note("stream-stage", observer=probe.observes, key=stage.key, **stage._asdict(), **where)


class _Clock(threading.local):
    """Charges this thread's time to one stage at a time, so that no stage's time includes that of its inputs."""

    words: memoryview | None = None
    since: Moment | None = None


_clock = _Clock()
os.register_at_fork(after_in_child=lambda: vars(_clock).clear())

_Visit = tuple[_Tally, _Tally | None, memoryview | None, Event | None]


def _charge(words: memoryview | None, now: Moment) -> None:
    since, _clock.since = _clock.since, now
    if words is not None and since:
        length = now[0] - since[0]
        words[0] += length
        if length > words[3]:
            words[3] = length
        if now[1] != since[1]:
            words[1] += now[1] - since[1]
            words[2] += now[2] - since[2]


def _count_helpers(tally: _Tally, change: int, now: int) -> None:
    """Call as a helping thread enters or leaves the stream. With no calls in here, no other thread runs meanwhile."""
    sampler = tally.sampler
    if now > sampler.helped_until:
        tally.words[_HELPED] += now - sampler.helped_until if sampler.helpers else 0
        sampler.helped_until = now
    sampler.helpers += change


def _enter(probe: Probe, stage: Stage) -> _Visit | None:
    """None outside a fetch, and where a stage calls another of its own methods."""
    sampler, outer = current.fetch_sampler, current.stream_stage
    if sampler is None or probe.has_failed or (outer and outer.stage == stage):
        return None
    try:
        consumer = outer if outer and outer.sampler is sampler else None
        known = consumer.inputs if consumer else sampler.stream_stages
        if (tally := known.get(stage)) is None:
            if sampler.stream_stage_count >= _MOST_STAGES:
                return None
            sampler.stream_stage_count += 1
            tally = known.setdefault(stage, _Tally(probe, sampler, stage, consumer))
        recorder, outer_words, event = sampler.recorder, _clock.words, None
        is_helping = recorder.tid() != sampler.tid
        if is_helping and recorder is not session.recorder():  # a pool's thread may outlive the trace
            return None
        if sampler.is_open and sampler.spent < sampler.most_spent:
            sampler.spent += 1
            event = recorder.begin(_STREAM_STAGE, tally.subject, UNKNOWN, UNKNOWN, sampler.tid)
        now = recorder.now()
        if is_helping and outer_words is None:
            _count_helpers(tally, 1, now[0])
            _charge(tally.between, now)
        else:
            _charge(outer_words, now)
    except Exception as error:
        probe.fail(error)
        return None
    current.stream_stage, _clock.words = tally, tally.on_threads if is_helping else tally.in_fetch
    return tally, outer, outer_words, event


def _leave(probe: Probe, visit: _Visit, error: BaseException | None, size: Any = None, element: Any = None) -> None:
    words = _clock.words
    tally, current.stream_stage, outer_words, event = visit
    _clock.words = outer_words
    try:
        _charge(words, now := tally.sampler.recorder.now())
        if outer_words is None and words is tally.on_threads:
            _count_helpers(tally, -1, now[0])
        if error is None:
            count = size(element) if size else 1
            tally.words[_ELEMENTS] += count  # Nothing in this statement lets another thread run.
        if event:
            event.end(error)
    except Exception as failure:
        probe.fail(failure)


@unseen_by_warnings
def timed_elements(
    probe: Probe, stage: Stage, elements: Iterator[Any], size: Callable[[Any], int] | None = None
) -> Iterator[Any]:
    """The same elements. `size` says how many rows each holds, if that is not one."""
    held = []  # emptied by the yield, so that this frame keeps no element alive
    while True:
        visit = _enter(probe, stage)
        try:
            held.append(next(elements))
        except BaseException as error:
            if visit:
                _leave(probe, visit, error)
            if isinstance(error, StopIteration):
                return
            drop_this_frame(error)
            raise
        if visit:
            _leave(probe, visit, None, size, held[0])
        yield held.pop()


def running_stage() -> Stage | None:
    """The one that this thread is in, or is working for."""
    return current.stream_stage.stage if current.stream_stage else None


def described(probe: Probe, describe: Callable[..., Stage | None], *args: Any) -> Stage | None:
    try:
        return None if probe.has_failed or not session.recorder() else describe(*args)
    except Exception as error:
        probe.fail(error)
        return None


def _function_of(owner: type, name: str) -> Any:
    """Anything but a method or a class method would be called differently once wrapped, so it fails the probe."""
    declared = vars(owner)[name]
    function = declared.__func__ if type(declared) is classmethod else declared
    if type(function) is not FunctionType:
        raise TypeError(f"{owner.__name__}.{name} is no longer a method")
    return function


def _replace_function(owner: type, name: str, function: Any) -> None:
    session.on_stop(replace(owner, name, classmethod(function) if type(vars(owner)[name]) is classmethod else function))


def time_generator(
    probe: Probe, owner: type, name: str, describe: Callable[[Any], Stage | None], size: Any = None
) -> None:
    """Patch a method that yields a stage's elements. `describe` is given the method's object."""
    original = _function_of(owner, name)

    @unseen_by_warnings
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            elements = original(self, *args, **kwargs)
        except BaseException as error:
            drop_this_frame(error)
            raise
        stage = described(probe, describe, self) if type(elements) is GeneratorType else None
        return timed_elements(probe, stage, elements, size) if stage else elements

    _replace_function(owner, name, functools.wraps(original)(method))


def time_method(probe: Probe, owner: type, name: str, describe: Callable[[Any], Stage | None]) -> None:
    """Patch a method that returns one element of a stage. `describe` is called each time, so it must be quick."""
    original = _function_of(owner, name)

    @unseen_by_warnings
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        stage = described(probe, describe, self) if current.fetch_sampler else None
        visit = _enter(probe, stage) if stage else None
        try:
            element = original(self, *args, **kwargs)
        except BaseException as error:
            drop_this_frame(error)
            if visit:
                _leave(probe, visit, error)
            raise
        if visit:
            _leave(probe, visit, None)
        return element

    _replace_function(owner, name, functools.wraps(original)(method))
