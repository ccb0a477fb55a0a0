"""Workers that are threads, as MONAI makes with a multiprocessing context of its own."""

from collections.abc import Callable
from threading import Thread
from types import ModuleType
from typing import Any

from looptrace.libraries.pytorch.probe.state import MODULE, Producer, probe
from looptrace.probes.processes import arguments_of
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder


def _start(recorder: Recorder, thread: Any) -> Hook:
    launch = getattr(recorder.local, "launch", None)
    given = arguments_of(thread) if launch and launch.is_entry(getattr(thread, "_target", None)) else {}
    if launch and "index_queue" in given:
        subject = recorder.subject(loader=launch.loader, worker_id=given["worker_id"])
        producer = Producer(launch.loader, subject, launch.epoch, in_worker=False)

        def take_task(recorder: Recorder, *_: object, **__: object) -> Hook:
            recorder.local.producer = producer
            task, _error = yield None
            producer.begin(task)

        probe.patch(given["index_queue"], "get", take_task)
    yield None


@probe.on_import(MODULE)
def _watch_threads(_: ModuleType) -> Callable[[], None]:
    return probe.patch(Thread, "start", _start)
