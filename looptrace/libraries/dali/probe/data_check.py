"""`--check-data` for a pipeline. Children build and run their own copies of it, before the job's has any thread."""

import itertools
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from looptrace.libraries.dali.probe.state import MODULE, feed_for
from looptrace.probes import data_check
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder

if TYPE_CHECKING:
    from looptrace.probes.data_check.passes import Stream

probe = Probe("--check-data")

_SEED = 1234


@probe.around(MODULE, "Pipeline.start_py_workers")
@probe.around(MODULE, "Pipeline.build")
def _check(recorder: Recorder, pipeline: Any, *_: object, **__: object) -> Hook:
    if pipeline._built or not data_check.is_asked_for(recorder):
        return
    from looptrace.probes.data_check.checking import carry_out, keep, refusal
    from looptrace.probes.data_check.streams import passes_over

    results = recorder.shared.setdefault("checked_pipelines", Attachments())
    if results.get(pipeline) is None:
        cuda = sys.modules.get("torch.cuda")
        if pipeline.device_id is not None and cuda and cuda.is_initialized():
            why = "it uses a GPU, which a forked process cannot do once CUDA has started. Build it before the model"
            results.set(pipeline, refusal(why))
        else:
            results.set(pipeline, carry_out(recorder, passes_over(lambda: _stream(pipeline))))
    yield None
    if pipeline._built:  # It is known as a loader only now.
        keep(recorder, feed_for(recorder, pipeline).loader, results.get(pipeline))


def _stream(pipeline: Any) -> "Stream":
    from looptrace.probes.data_check.children import CannotCheck
    from looptrace.probes.data_check.passes import Stream
    from looptrace.probes.data_check.randomness import Randomness

    set_up_sources = pipeline._setup_input_callbacks

    def set_up_serial_sources() -> None:
        """Here their generators can be seeded, and their order does not depend on the number of workers."""
        groups = list(dict.fromkeys(group for op in pipeline._ops if (group := getattr(op, "_group", None))))
        for group in groups:
            group.parallel = False
        set_up_sources()
        pipeline._seq_input_callbacks.sort(key=groups.index)

    pipeline._seed, pipeline._setup_input_callbacks = _SEED, set_up_serial_sources
    pipeline.build()
    is_fed_by_hand = any(hasattr(op, "_group") and op._callback is None for op in pipeline._ops)
    if is_fed_by_hand and type(pipeline).iter_setup is sys.modules[MODULE].Pipeline.iter_setup:
        raise CannotCheck("the script feeds it by hand. To check what is fed, --watch the function that makes it")
    sources = [group.source_desc.source for group in pipeline._seq_input_callbacks]
    sizes = [math.ceil(each["epoch_size"] / each["number_of_shards"]) for each in pipeline.reader_meta().values()]
    samples, length = _samples(pipeline), max(sizes, default=None)

    def begin() -> Iterator[Any]:
        return itertools.islice(iter(samples.__next__, None), length)

    return Stream(begin, Randomness(sources, pipeline._seq_input_callbacks), works_ahead=True, length=length)


def _samples(pipeline: Any) -> Iterator[list[Any] | None]:
    """Each sample's outputs, and None at the end of each epoch of its sources."""
    while True:
        try:
            outputs = [output.as_cpu() if hasattr(output, "as_cpu") else output for output in pipeline.run()]
        except StopIteration:
            pipeline.reset()
            yield None
        else:
            yield from ([output.at(row) for output in outputs] for row in range(len(outputs[0])))
