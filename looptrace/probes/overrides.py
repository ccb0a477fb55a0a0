"""Imposes the settings given to `--set` on loaders as they are made. This alone changes the program."""

import os
from typing import Any

from looptrace.libraries.pytorch.probe.state import MODULE, STATEFUL, title_of
from looptrace.probes.callers import CallSite, call_site
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("--set")

_DATALOADER_SETTINGS = ("num_workers", "prefetch_factor", "persistent_workers", "in_order")
_DEFAULT_PREFETCH = 2


def wanted(recorder: Recorder, title: str, site: CallSite) -> dict[str, Any]:
    """A loader that a helper builds may be reported by any of the lines that led to it."""
    name = "\n".join(f"{title} ({os.path.basename(file)}:{line})" for file, line in site).lower()
    overrides = recorder.control.options.get("overrides") or ()
    return {item["name"]: item["value"] for item in overrides if (item["loader"] or "").lower() in name}


@probe.around(STATEFUL, "StatefulDataLoader.__init__")  # which does not call DataLoader's
@probe.around(MODULE, "DataLoader.__init__")
def _dataloader(recorder: Recorder, loader: Any, *_: object, **__: object) -> Hook:
    if not recorder.control.options.get("overrides"):
        return
    _result, error = yield None
    if error is not None:
        return
    imposed = wanted(recorder, title_of(loader.dataset), call_site())
    # Written directly, since a DataLoader refuses to have some of these assigned.
    settings = vars(loader)
    settings.update({name: imposed[name] for name in _DATALOADER_SETTINGS if name in imposed and name in settings})
    if loader.num_workers:
        settings.update(prefetch_factor=loader.prefetch_factor or _DEFAULT_PREFETCH)
    elif "num_workers" in imposed or "prefetch_factor" in imposed or "persistent_workers" in imposed:
        settings.update(prefetch_factor=None, persistent_workers=False, timeout=0)
        loader.multiprocessing_context = None


@probe.around("nvidia.dali", "Pipeline.__init__")
def _pipeline(recorder: Recorder, pipeline: Any, *_: object, **__: object) -> Hook:
    if imposed := wanted(recorder, "DALI pipeline", call_site()):
        yield None
        recorder.shared.setdefault("source_depths", {})[id(pipeline)] = imposed.get("source_queue_depth")
        pipeline._num_threads = imposed.get("num_threads", pipeline._num_threads)
        pipeline._py_num_workers = imposed.get("py_num_workers", pipeline._py_num_workers)
        if depth := imposed.get("prefetch_queue_depth"):
            pipeline._cpu_queue_size = pipeline._gpu_queue_size = depth
            separated = {"cpu_size": depth, "gpu_size": depth}
            pipeline._prefetch_queue_depth = separated if pipeline._exec_separated else depth


@probe.around("nvidia.dali", "Pipeline._setup_input_callbacks")
def _sources(recorder: Recorder, pipeline: Any) -> Hook:
    if depth := recorder.shared.get("source_depths", {}).get(id(pipeline)):
        yield None
        for group in pipeline._parallel_input_callbacks:
            group.prefetch_queue_depth = depth
