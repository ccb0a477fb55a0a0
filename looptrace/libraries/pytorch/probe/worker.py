"""A DataLoader worker's life."""

import sys
from typing import Any

from looptrace.format import Kind
from looptrace.libraries.pytorch.probe.handoff import watch_sending
from looptrace.libraries.pytorch.probe.state import Producer, probe
from looptrace.probes.loop import note_ready
from looptrace.probes.processes import WORKER_SETUPS, arguments_of
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder


def _set_up(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    arguments = arguments_of(process)
    subject = recorder.subject(loader=loader)
    producer = recorder.local.producer = Producer(loader, subject, epoch, in_worker=True)
    is_ready = False

    def initialize(recorder: Recorder, worker_id: int) -> Hook:
        event = recorder.begin(Kind.WORKER_INIT, subject, epoch)
        _, error = yield None
        event.end(error)

    def take_task(recorder: Recorder, *_: object, **__: object) -> Hook:
        nonlocal is_ready
        if not is_ready:
            is_ready = True
            note_ready(recorder, compute_threads=sys.modules["torch"].get_num_threads())
        task, _error = yield None
        producer.begin(task)

    if (init_fn := arguments["init_fn"]) is not None:
        arguments["init_fn"] = probe.wrap(init_fn, initialize)
        process._args = tuple(arguments.values())
    probe.patch(arguments["index_queue"], "get", take_task)
    watch_sending(recorder, arguments["data_queue"], subject, epoch)


WORKER_SETUPS["torch.utils.data._utils.worker"] = _set_up
WORKER_SETUPS["torchdata.stateful_dataloader.worker"] = _set_up
