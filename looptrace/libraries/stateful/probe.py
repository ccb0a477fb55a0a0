"""Puts the DataLoader's hooks on a StatefulDataLoader, and times the state that its workers save with each batch."""

import sys
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.pytorch.probe import data_check, dataset_state, iteration, overrides, worker
from looptrace.libraries.pytorch.probe.hooks import probe
from looptrace.probes.processes import WORKER_SETUPS
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

__all__ = ["probe"]

_MODULE, _WORKER = "torchdata.stateful_dataloader.stateful_dataloader", "torchdata.stateful_dataloader.worker"
_LOADER, _ALONE = "StatefulDataLoader", "_StatefulSingleProcessDataLoaderIter"
_WITH_WORKERS = "_StatefulMultiProcessingDataLoaderIter"

# Neither its __init__ nor its __iter__ calls DataLoader's.
iteration.watch_classes(_MODULE, _LOADER, _ALONE, _WITH_WORKERS)
dataset_state.probe.around(_MODULE, f"{_LOADER}.__iter__")(dataset_state.in_main_process)
overrides.probe.around(_MODULE, f"{_LOADER}.__init__")(overrides.impose)
data_check.probe.around(_MODULE, f"{_LOADER}.__iter__")(data_check.check)


@probe.around(_MODULE, f"{_LOADER}._get_iterator")
def _say_that_it_resumes(recorder: Recorder, loader: Any) -> Hook:
    iterator, _error = yield None
    if (begun := recorder.attached.get(iterator)) and begun.epoch == 0:
        recorder.note("resumable", loader=begun.loader.key)


def _set_up(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    worker.set_up(recorder, process, loader, epoch)
    producer, module = recorder.local.producer, sys.modules[_WORKER]

    def save(recorder: Recorder, *_: object) -> Hook:
        if producer.batch != UNKNOWN:
            event = recorder.begin(Kind.SAVE_STATE, producer.subject, producer.epoch, producer.batch)
            _state, error = yield None
            event.end(error)

    probe.patch(module, "_make_state_dict", save)
    probe.patch(module._IncrementalWorkerState, "generate_delta", save)


WORKER_SETUPS[_WORKER] = _set_up
