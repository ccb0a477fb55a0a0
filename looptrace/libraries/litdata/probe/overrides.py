"""Imposes `--set` on a StreamingDataLoader's arguments.

Setting its attributes afterwards would not do. From the number of workers it works out its dataset's length, its
default collation and how batches are passed on.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from looptrace.libraries.pytorch import NUM_WORKERS, PERSISTENT_WORKERS, PREFETCH_FACTOR
from looptrace.libraries.pytorch.probe.state import title_of
from looptrace.probes.callers import call_site
from looptrace.probes.overrides import wanted
from looptrace.record import session
from looptrace.record.probe import Probe, replace
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

probe = Probe("--set")

_SETTINGS = (NUM_WORKERS.name, PREFETCH_FACTOR.name, PERSISTENT_WORKERS.name)
_ONLY_WITH_WORKERS = (PREFETCH_FACTOR.name, PERSISTENT_WORKERS.name, "multiprocessing_context", "timeout")


def _impose(arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    if not (recorder := session.recorder()):
        return
    asked = wanted(recorder, title_of(arguments[0] if arguments else options.get("dataset")), call_site())
    options.update(imposed := {name: asked[name] for name in _SETTINGS if name in asked})
    if imposed and not options.get(NUM_WORKERS.name):
        for name in _ONLY_WITH_WORKERS:
            options.pop(name, None)


@probe.on_import("litdata.streaming.dataloader")
def _watch_construction(module: ModuleType) -> Callable[[], None] | None:
    if not ((recorder := session.recorder()) and recorder.control.options.get("overrides")):
        return None
    original = module.StreamingDataLoader.__init__

    @functools.wraps(original)
    @unseen_by_warnings
    def construct(self: Any, /, *arguments: Any, **options: Any) -> None:
        probe.attempt(_impose, arguments, options)
        try:
            original(self, *arguments, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise

    return replace(module.StreamingDataLoader, "__init__", construct)
