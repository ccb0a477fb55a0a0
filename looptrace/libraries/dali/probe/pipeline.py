"""A pipeline as the loop sees it: building, feeding, and waiting for outputs."""

import sys
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.dali.probe import threads
from looptrace.libraries.dali.probe.state import MODULE, Feed, built_at, feed_for, probe
from looptrace.probes.callers import call_site, users_frame
from looptrace.probes.processes import WorkerLaunch
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder


def running_feed(recorder: Recorder, pipeline: Any) -> Feed:
    """The state of a built pipeline, which may have been built before tracing began."""
    feed: Feed | None = recorder.attached.get(pipeline)
    if feed is None:
        feed = feed_for(recorder, pipeline)
        threads.attach(recorder, feed, already_built=True)
    return feed


@probe.around(MODULE, "Pipeline.__init__")
def _construct(recorder: Recorder, pipeline: Any, *_: object, **__: object) -> Hook:
    built_at.set(pipeline, call_site())
    yield None


@probe.around(MODULE, "Pipeline._start_py_workers")
def _start_workers(recorder: Recorder, pipeline: Any) -> Hook:
    if pipeline._parallel_input_callbacks:
        feed = feed_for(recorder, pipeline)
        entry = sys.modules["nvidia.dali._multiproc.pool"].worker
        recorder.local.launch = WorkerLaunch(
            feed.loader.key, 0, lambda target: target is entry, lambda process: process._args[0].worker_id
        )
        event = recorder.begin(Kind.BUILD, recorder.subject(loader=feed.loader.key, name="start workers"))
        _, error = yield None
        event.end(error)
        recorder.local.launch = None
        if error is None:
            recorder.attached.set(pipeline._py_pool, feed)


@probe.around(MODULE, "Pipeline.build")
def _build(recorder: Recorder, pipeline: Any, *_: object, **__: object) -> Hook:
    if not pipeline._built:
        since, earlier_threads = recorder.now(), threads.thread_ids()
        threads.prepare(recorder)
        _result, error = yield None
        if error is None:
            feed = feed_for(recorder, pipeline)
            feed.unnamed_threads = threads.thread_ids() - earlier_threads
            threads.attach(recorder, feed, already_built=False)
            recorder.add(Kind.BUILD, feed.loader.subject, UNKNOWN, UNKNOWN, since, recorder.now())
            if first_request := getattr(recorder.local, "after_build", None):
                first_request(pipeline, feed)


def _request(recorder: Recorder, pipeline: Any, kind: Kind) -> Hook:
    """Time a call from the loop. If the call builds the pipeline first, the wait starts after that."""
    opened = []

    def enter(built: Any, feed: Feed) -> None:
        if built is pipeline and not feed.is_busy:
            if not feed.loader.delivered and (frame := users_frame()):
                feed.taken_at = frame.f_code, frame.f_lineno
            opened.append((feed, feed.enter(kind)))

    waits_for_build = not pipeline._built and not getattr(recorder.local, "after_build", None)
    if waits_for_build:
        recorder.local.after_build = enter
    elif pipeline._built:
        enter(pipeline, running_feed(recorder, pipeline))
    outputs, error = yield None
    if waits_for_build:
        recorder.local.after_build = None
    for feed, event in opened:
        if kind is Kind.WAIT:
            feed.finish_wait(event, error, len(outputs[0]) if outputs else 0)
        else:
            feed.leave(event, error)


# Registered before the waits below, so that it runs inside them.
@probe.around(MODULE, "Pipeline.outputs")
@probe.around(MODULE, "Pipeline.share_outputs")
def _take_output(recorder: Recorder, pipeline: Any, *_: object, **__: object) -> Hook:
    if pipeline._built and pipeline._batches_to_consume:
        feed = running_feed(recorder, pipeline)
        feed.taken = feed.in_flight.popleft() if feed.in_flight else UNKNOWN
        address = (UNKNOWN, UNKNOWN) if feed.taken == UNKNOWN else divmod(feed.taken, 1 << 32)
        event = recorder.begin(Kind.OUTPUT, feed.loader.subject, *address)
        _result, error = yield None
        event.end(error)
        if feed.unnamed_threads:
            threads.claim(recorder, feed)


@probe.around(MODULE, "Pipeline.run")
@probe.around(MODULE, "Pipeline.outputs")
@probe.around(MODULE, "Pipeline.share_outputs")
def _wait(recorder: Recorder, pipeline: Any, /, *_: object, **__: object) -> Hook:
    return _request(recorder, pipeline, Kind.WAIT)


@probe.around(MODULE, "Pipeline.schedule_run")
def _schedule(recorder: Recorder, pipeline: Any) -> Hook:
    return _request(recorder, pipeline, Kind.PREPARE)


@probe.around(MODULE, "Pipeline._iter_setup")
def _feed(recorder: Recorder, pipeline: Any) -> Hook:
    feed = running_feed(recorder, pipeline)
    if feed.threads_before_running is None:
        feed.threads_before_running = threads.thread_ids()  # readers start theirs in the first run
    event = recorder.begin(Kind.FEED, feed.loader.subject, feed.feed_epoch, feed.feed_batch)
    _, error = yield None
    event.end(error)
    if error is None:
        feed.in_flight.append(feed.feed_epoch << 32 | feed.feed_batch)
        feed.feed_batch += 1


@probe.around(MODULE, "Pipeline.feed_input")
def _feed_input(recorder: Recorder, pipeline: Any, /, *_: object, **__: object) -> Hook:
    return _note_feeding(recorder, pipeline, "feed_input")


@probe.around(MODULE, "Pipeline.run")
def _run_with_inputs(recorder: Recorder, pipeline: Any, /, *_: object, **inputs: object) -> Hook:
    if inputs.keys() - {"cuda_stream"}:
        yield from _note_feeding(recorder, pipeline, "run")


def _note_feeding(recorder: Recorder, pipeline: Any, how: str) -> Hook:
    """The line from which the script feeds a pipeline, so that the loading before it can be told from the step."""
    feed = recorder.attached.get(pipeline)
    if feed and not feed.is_fed_by_hand and feed.loader.delivered and (frame := users_frame()):
        feed.is_fed_by_hand, code = True, frame.f_code
        how = "iter_setup" if feed.is_busy and how == "feed_input" and code.co_name == "iter_setup" else how
        # If the same function takes a batch earlier on, the lines between may be the model's.
        takes_earlier = feed.taken_at[0] is code and feed.taken_at[1] < frame.f_lineno
        lines = {"from_line": frame.f_lineno - 1 if takes_earlier else code.co_firstlineno, "line": frame.f_lineno}
        recorder.note(
            "fed-by-hand",
            loader=feed.loader.key,
            how=how,
            file=code.co_filename,
            first_line=code.co_firstlineno,
            **lines,
        )
    yield None


@probe.around(MODULE, "Pipeline.reset")
def _reset(recorder: Recorder, pipeline: Any) -> Hook:
    yield None
    feed = recorder.attached.get(pipeline)
    if feed and feed.feed_epoch != pipeline._epoch_idx:
        feed.feed_epoch, feed.feed_batch = pipeline._epoch_idx, 0
