"""Time at pdb's prompt, which is neither a stall nor part of the sample or step that it interrupts."""

from time import monotonic_ns

from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("pdb")


@probe.around("pdb", "Pdb.interaction")
def _prompt(recorder: Recorder, *_: object, **__: object) -> Hook:
    start = monotonic_ns()
    recorder.note("debugger", start=start, end=None)
    yield None
    recorder.note("debugger", start=start, end=monotonic_ns())
