"""Imposes the settings given to `--set` on a DataLoader as it is made."""

from typing import Any

from looptrace.libraries.pytorch import DEFAULT_PREFETCH, LIBRARY, NUM_WORKERS, PERSISTENT_WORKERS, PREFETCH_FACTOR
from looptrace.libraries.pytorch.probe.state import MODULE, title_of
from looptrace.probes.callers import call_site
from looptrace.probes.overrides import wanted
from looptrace.probes.wrappers import is_making_a_wrapper
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("--set")


@probe.around(MODULE, "DataLoader.__init__")
def impose(recorder: Recorder, loader: Any, *_: object, **__: object) -> Hook:
    if not recorder.control.options.get("overrides") or is_making_a_wrapper(recorder):
        return
    _result, error = yield None
    if error is not None:
        return
    asked = wanted(recorder, title_of(loader.dataset), call_site())
    imposed = {setting.name: asked[setting.name] for setting in LIBRARY.settings if setting.name in asked}
    # Written directly, since a DataLoader refuses to have some of these assigned.
    settings = vars(loader)
    settings.update({name: value for name, value in imposed.items() if name in settings})  # an older torch lacks some
    if loader.num_workers:
        settings.update(prefetch_factor=loader.prefetch_factor or DEFAULT_PREFETCH)
    elif imposed.keys() & {NUM_WORKERS.name, PREFETCH_FACTOR.name, PERSISTENT_WORKERS.name}:
        settings.update(prefetch_factor=None, persistent_workers=False, timeout=0)
        loader.multiprocessing_context = None
