"""DALI without a loop of the user's over a pipeline: behind a DataLoader, and in dynamic mode."""

import functools
from collections.abc import Callable
from typing import Any

from looptrace.libraries.dali.probe import threads
from looptrace.libraries.watched.probe.sources import proxy
from looptrace.record import session
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("DALI's proxy and dynamic mode")


@probe.around("nvidia.dali.plugin.pytorch.experimental.proxy", "DataLoader._Iter._next_data")
def _note_feeding(recorder: Recorder, iterator: Any) -> Hook:
    """The DataLoader's workers feed the pipeline, whose thread passes its outputs to the loop."""
    if not recorder.attached.get(server := iterator.loader.dali_server):
        yield None
        if (feed := recorder.attached.get(server._pipe)) and (iteration := recorder.attached.get(iterator)):
            recorder.attached.set(server, True)
            recorder.note("feeds", loader=iteration.loader.key, into=feed.loader.key)


@probe.instead_of("nvidia.dali.experimental.dynamic._ops", "Reader.next_epoch")
def _watch_readers(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)  # `instead_of` compares the two signatures
    def next_epoch(reader: Any, *arguments: Any, **options: Any) -> Any:
        batches = original(reader, *arguments, **options)
        if probe.has_failed or not (recorder := session.recorder()):
            return batches
        probe.attempt(threads.prepare, recorder)
        return proxy(batches, f"DALI's {type(reader).__name__} reader")

    return next_epoch
