"""Imposes the settings given to `--set` on a pipeline as it is made."""

from typing import Any

from looptrace.libraries.dali import NUM_THREADS, PREFETCH_QUEUE_DEPTH, PY_NUM_WORKERS, SOURCE_QUEUE_DEPTH
from looptrace.libraries.dali.probe.state import MODULE, TITLE
from looptrace.probes.callers import call_site
from looptrace.probes.overrides import wanted
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("--set")


@probe.around(MODULE, "Pipeline.__init__")
def _pipeline(recorder: Recorder, pipeline: Any, *_: object, **__: object) -> Hook:
    if imposed := wanted(recorder, TITLE, call_site()):
        yield None
        recorder.shared.setdefault("source_depths", {})[id(pipeline)] = imposed.get(SOURCE_QUEUE_DEPTH.name)
        pipeline._num_threads = imposed.get(NUM_THREADS.name, pipeline._num_threads)
        pipeline._py_num_workers = imposed.get(PY_NUM_WORKERS.name, pipeline._py_num_workers)
        if depth := imposed.get(PREFETCH_QUEUE_DEPTH.name):
            pipeline._cpu_queue_size = pipeline._gpu_queue_size = depth
            separated = {"cpu_size": depth, "gpu_size": depth}
            pipeline._prefetch_queue_depth = separated if pipeline._exec_separated else depth


@probe.around(MODULE, "Pipeline._setup_input_callbacks")
def _sources(recorder: Recorder, pipeline: Any) -> Hook:
    if depth := recorder.shared.get("source_depths", {}).get(id(pipeline)):
        yield None
        for group in pipeline._parallel_input_callbacks:
            group.prefetch_queue_depth = depth
