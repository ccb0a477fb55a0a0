"""Finds what `--watch` names, as soon as it is defined and before anything can call it.

An imported module is searched as its import ends. The script itself has no such moment, so a tracing function follows
its top-level lines as far as the definition, and then removes itself.
"""

import os
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from looptrace.record import session

_SCRIPTS = ("__main__", "__mp_main__")
_MOST_NAMES = 300
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class NameFinder:
    def __init__(self, names: list[str]) -> None:
        self._wanted = names
        self._is_searching = False  # a search imports modules, whose own imports end inside it
        self._last_line = 0
        self._defined: list[str] = []
        if sys.gettrace() is None:
            sys.settrace(self._find_the_script)

    def may_be_in(self, module: str, origin: str | None) -> bool:
        """`origin` is a path, or a word such as "built-in"."""
        is_library = (
            not origin or os.sep not in origin or "-packages/" in origin or origin.startswith(_STANDARD_LIBRARY)
        )
        is_named = any(name.startswith((f"{module}:", f"{module}.")) for name in self._wanted)
        return is_named or bool(self._wanted and not is_library and not module.startswith("looptrace"))

    def search(self, module: str) -> None:
        if self._is_searching:
            return
        self._is_searching = True
        try:
            if recorder := session.recorder():
                from looptrace.libraries.watched.probe.sources import watch_name  # too much to import at start-up

                for name in [name for name in self._wanted if watch_name(module, _path_in(module, name))]:
                    recorder.note("watching", name=name)
                    self._wanted.remove(name)
                defined = (name for name, value in vars(sys.modules[module]).items() if _is_own(value, module))
                recorder.note("watchable", names=[*defined, *self._defined][:_MOST_NAMES])
        except Exception as error:
            session.note_probe_failure("--watch", error)
        finally:
            self._is_searching = False

    def _find_the_script(self, frame: FrameType, *_: object) -> Any:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if code.co_name == "_bootstrap":  # a child of multiprocessing, which did not import the script
            sys.settrace(None)
        starts_a_child = code.co_filename == "<string>" and any("multiprocessing." in name for name in code.co_names)
        if code.co_name != "<module>" or module not in _SCRIPTS or starts_a_child:
            return None
        last_lines = {part.co_name: _last_line(part) for part in _bodies(code) if "<" not in part.co_name}
        self._defined = list(last_lines)
        wanted = (_path_in(str(module), name).partition(".")[0] for name in self._wanted)
        self._last_line = max((last_lines.get(name, 0) for name in wanted), default=0)
        sys.settrace(_ignore)
        return self._follow(frame, "call", None)

    def _follow(self, frame: FrameType, event: str, _: object) -> Any:
        if event != "return" and 0 < self._last_line >= frame.f_lineno:
            return self._follow
        if sys.gettrace() is _ignore:
            sys.settrace(None)
        frame.f_trace = None
        self.search(frame.f_globals["__name__"])
        return None


def _ignore(*_: object) -> None:
    """Lines are reported to a frame's own tracing function only while there is a global one."""


def _path_in(module: str, name: str) -> str:
    """A name may begin with its module or file, before a colon or a dot."""
    file = os.path.basename(getattr(sys.modules[module], "__file__", None) or "")
    homes = (f"{home}{mark}" for home in (module, file, file.removesuffix(".py")) for mark in ":.")
    return next((name.removeprefix(home) for home in homes if name.startswith(home)), name)


def _is_own(value: object, module: str) -> bool:
    return type(value) in (type, type(_is_own)) and value.__module__ == module


def _bodies(code: CodeType) -> Iterable[CodeType]:
    return (part for part in code.co_consts if type(part) is CodeType)


def _last_line(code: CodeType) -> int:
    return max(code.co_firstlineno, *(line or 0 for _, _, line in code.co_lines()), *map(_last_line, _bodies(code)))
