"""Signs that ranks hold different parts of one model, and so are meant to get the same batches."""

from looptrace.record.identity import world_size
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("how the model is split")


@probe.around("torch.distributed.tensor.parallel.style", "ColwiseParallel.__init__")
@probe.around("torch.distributed.tensor.parallel.style", "RowwiseParallel.__init__")
@probe.around("torch.distributed.pipelining.stage", "_PipelineStageBase.__init__")
def _split(recorder: Recorder, /, *_: object, **__: object) -> Hook:
    if "is_model_parallel" not in recorder.shared:
        recorder.shared["is_model_parallel"] = True
        recorder.note("model-parallel")
    yield None


@probe.around("torch.distributed.distributed_c10d", "_new_process_group_helper")
def _new_group(recorder: Recorder, /, group_size: int, *_: object, **__: object) -> Hook:
    """Where all ranks share one model, as under Megatron, each is alone in its data-parallel group."""
    if group_size == 1 and world_size() > 1:
        yield from _split(recorder)
