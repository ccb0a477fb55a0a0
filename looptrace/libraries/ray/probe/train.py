"""Gives a loader the name under which Ray Train handed out its dataset, which tells training from validation."""

from typing import Any

from looptrace.libraries.ray.probe.iterators import name_shard
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("the names of Ray Train's datasets")


@probe.around("ray.train.v2._internal.execution.context", "TrainContext.get_dataset_shard")
def _hand_out(recorder: Recorder, _: object, dataset_info: Any) -> Hook:
    shard, error = yield None
    if not error:
        name_shard(recorder, shard, dataset_info.dataset_name)
