"""A DataLoader worker's life."""

from typing import Any

from looptrace.format import Kind
from looptrace.libraries.pytorch.probe.handoff import watch_queues
from looptrace.libraries.pytorch.probe.state import Producer, probe
from looptrace.probes.processes import WORKER_SETUPS, arguments_of
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder


def set_up(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    arguments = arguments_of(process)
    subject = recorder.subject(loader=loader)
    producer = recorder.local.producer = Producer(loader, subject, epoch, in_worker=True)

    def initialize(recorder: Recorder, worker_id: int) -> Hook:
        event = recorder.begin(Kind.WORKER_INIT, subject, epoch)
        _, error = yield None
        event.end(error)

    if (init_fn := arguments["init_fn"]) is not None:
        arguments["init_fn"] = probe.wrap(init_fn, initialize)
        process._args = tuple(arguments.values())
    watch_queues(arguments["index_queue"], arguments["data_queue"], producer)


WORKER_SETUPS["torch.utils.data._utils.worker"] = set_up
