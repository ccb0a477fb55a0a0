"""Starts tracing in a process, and installs each probe just after the program imports the module that it observes.

The launcher lists the probes in a table (see launch/probe_table.py), so that the job imports nothing to find them.
"""

import os
import sys

from looptrace.record import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_WATCH_OPTION = "--watch"  # in place of a module, the table has this for the code that finds what the option names

_probes: "dict[str, list[tuple[str, str]]]" = {}  # for each observed module, its probes' modules and their folders
_name_finder: "Any" = None


def start_tracing(capture_folder: str) -> None:
    """Trace this process into `capture_folder`, until `session.stop()`."""
    global _name_finder
    if session.folder == capture_folder:
        return
    session.stop()
    session.folder = capture_folder
    _read_table(os.path.join(capture_folder, session.PROBE_TABLE))
    sys.meta_path.insert(0, _Finder)
    session.on_stop(_remove_finder)
    # This is the order in which the imports ended, so patches nest as they would have had tracing begun earlier.
    for name, module in list(sys.modules.items()):
        if name in _probes and module is not None:
            _install(name, module)
    if (names := os.environ.get(session.WATCH_VARIABLE, "").split()) and _WATCH_OPTION in _probes:
        _name_finder = _load(*_probes[_WATCH_OPTION][0]).NameFinder(names)


def _read_table(path: str) -> None:
    try:
        with open(path, "rb") as table:
            fields = os.fsdecode(table.read()).split("\0")
    except OSError:  # the run is over, or its folder has been deleted
        return
    for observed, probe, folder in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        _probes.setdefault(observed, []).append((probe, folder))


def _remove_finder() -> None:
    _probes.clear()
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)


def _install(observed: str, module: "ModuleType") -> None:
    for name, folder in _probes.get(observed, ()):
        try:
            _load(name, folder).probe.install(module)
        except (Exception, SystemExit) as error:  # the import that we interrupted must succeed whatever happens here
            from looptrace.record.interruptions import pass_on_if_the_programs

            pass_on_if_the_programs(error)
            session.note_probe_failure(observed, error)


def _load(name: str, folder: str) -> "Any":
    """Import a probe's module. `folder` is empty for looptrace's own, and otherwise holds its top package."""
    if folder and (top := name.partition(".")[0]) not in sys.modules:
        _load_top_package(top, folder)
    __import__(name)
    module = sys.modules[name]
    if folder and (file := module.__file__):
        place = os.path.dirname(file) + os.sep if module.__package__ else file
        if place not in session.own_code:
            session.own_code += (place,)
    return module


def _load_top_package(name: str, folder: str) -> None:
    """The job may run in another environment, which lacks the package. Its own copy is preferred, if it has one.

    The folder is not added to `sys.path`, where the job would see everything else that is installed in it.
    """
    if spec := sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, [*sys.path, folder]):
        sys.modules["_frozen_importlib"]._load(spec)


class _NotifyingLoader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        name = module.__name__
        if _Finder in sys.meta_path:
            _install(name, module)
        if _name_finder and name in sys.modules and _name_finder.may_be_in(name, module.__spec__.origin):
            _name_finder.search(name)


class _Finder:
    # Another hook may pass the search on to every finder as this one does, and the two would then recurse for ever.
    searching: "set[str]" = set()  # noqa: RUF012

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if not (name in _probes or _name_finder) or name in cls.searching:
            return None
        cls.searching.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    is_wanted = name in _probes or (_name_finder and _name_finder.may_be_in(name, spec.origin))
                    if is_wanted and hasattr(spec.loader, "exec_module"):
                        spec.loader = _NotifyingLoader(spec.loader)  # type: ignore[assignment]
                    return spec
        finally:
            cls.searching.discard(name)
        return None
