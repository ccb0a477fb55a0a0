"""Each rank says who it is as it joins the job, so that ranks that were not traced can be counted."""

from looptrace.record.identity import rank, world_size
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("the process group's start")


# Not init_process_group itself, which callers have imported by name before it can be patched.
@probe.around("torch.distributed.distributed_c10d", "_update_default_pg")
def _join(recorder: Recorder, group: object, /) -> Hook:
    yield None
    if group is not None:
        recorder.note("rank", rank=rank(), world_size=world_size())
