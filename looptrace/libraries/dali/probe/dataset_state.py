"""Inspects the first external source that each of DALI's workers calls."""

from typing import Any

from looptrace.libraries.dali.probe.state import MODULE
from looptrace.probes.dataset_state.watch import DatasetWatch, end_watches_with_workers
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("the dataset's state")
probe.on_import(MODULE)(lambda _: end_watches_with_workers(probe))


@probe.around(MODULE, "_multiproc.worker.CallableSource.__call__")
def _in_dali_worker(recorder: Recorder, source: Any, scheduled: Any) -> Hook:
    if scheduled.context_i == recorder.shared.setdefault("watched_source", scheduled.context_i):
        if "dataset_watch" not in recorder.shared:
            recorder.shared["dataset_watch"] = DatasetWatch(recorder, source.callback, 0)
        yield None
        recorder.shared["dataset_watch"].count_fetch()
