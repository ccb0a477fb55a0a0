"""Switches on the C++ probe for DALI's own threads, and says why where it cannot."""

import os
from collections.abc import Callable
from types import ModuleType

from looptrace.format import CAPTURE_SUFFIX, CONTROL_FILE
from looptrace.libraries.dali import native
from looptrace.libraries.dali.probe.state import MODULE, Feed, probe
from looptrace.record import session
from looptrace.record.identity import thread_name
from looptrace.record.recorder import Recorder
from looptrace.record.writer import unique_stem

_NVTX_VARIABLE = "NVTX_INJECTION64_PATH"


@probe.on_import(MODULE)
def _offer_nvtx(dali: ModuleType) -> Callable[[], None] | None:
    """DALI reads the variable once, at its first range, which may come before any build()."""
    recorder = session.recorder()
    path = native.path()
    if not (recorder and recorder.control.options.get("native", True) and path):
        return None
    is_ours = not os.environ.get(_NVTX_VARIABLE)  # otherwise it is Nsight's, or a traced parent's
    if is_ours:
        os.environ[_NVTX_VARIABLE] = path

    def withdraw() -> None:
        if is_ours and os.environ.get(_NVTX_VARIABLE) == path:
            del os.environ[_NVTX_VARIABLE]
        native.stop()

    return withdraw


def prepare(recorder: Recorder) -> dict[str, str | None]:
    """Start the C++ probe once per process. Returns what stands in the way of each of its two parts."""
    if "dali_obstacles" not in recorder.shared:
        recorder.shared["dali_obstacles"] = _start(recorder)
    return dict(recorder.shared["dali_obstacles"])


def _start(recorder: Recorder) -> dict[str, str | None]:
    if not recorder.control.options.get("native", True):
        return dict.fromkeys(("operators", "tasks"), "disabled")
    if not native.start(*(os.path.join(recorder.folder, n) for n in (unique_stem() + CAPTURE_SUFFIX, CONTROL_FILE))):
        return dict.fromkeys(("operators", "tasks"), "not-built")
    is_taken = os.path.basename(os.environ.get(_NVTX_VARIABLE, "")) != os.path.basename(native.path() or "")
    return {
        "operators": "nvtx-taken" if is_taken else None,
        "tasks": None if native.wrap_pools() else "unknown-dali",
    }


def attach(recorder: Recorder, feed: Feed, already_built: bool) -> None:
    obstacles = prepare(recorder)
    if obstacles["operators"] is None and not native.sees_operators():
        obstacles["operators"] = "too-late"
    recorder.note("dali-threads", loader=feed.loader.key, obstacles=obstacles, already_built=already_built)


def thread_ids() -> set[int]:
    try:
        return set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return set()


def claim(recorder: Recorder, feed: Feed) -> None:
    """Note the threads that the pipeline made. They name themselves, so this waits for the first output."""
    since_running = thread_ids() - (feed.threads_before_running or set())
    for tids, prefix in ((feed.unnamed_threads, "[DALI]"), (since_running, "PrefetchWorker")):
        for tid in tids:
            if (name := thread_name(tid)).startswith(prefix):
                recorder.note("thread", tid=tid, os_name=name, loader=feed.loader.key)
    feed.unnamed_threads = set()
