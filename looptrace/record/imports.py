"""Installs each probe just after the program imports the module that it observes."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_installed: "list[Any]" = []
_names: "Any" = None  # that --watch gave
_on_failure: "Callable[[str, Exception], None]"


def _probes() -> "dict[str, list[str]]":
    # By name: probes depend on this package, never the other way round.
    __import__("looptrace.probes")
    registry: dict[str, list[str]] = sys.modules["looptrace.probes"].PROBES
    return registry


def _install(module: "ModuleType") -> None:
    for name in _probes()[module.__name__]:
        try:
            probe = __import__(f"looptrace.{name}", fromlist=["probe"]).probe
        except Exception as error:  # the import that we interrupted must succeed whatever happens here
            _on_failure(module.__name__, error)
            continue
        uninstall_at_the_end(probe)
        probe.install(module)


def uninstall_at_the_end(probe: "Any") -> None:
    if probe not in _installed:
        _installed.append(probe)


class _NotifyingLoader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if _Finder in sys.meta_path and module.__name__ in _watched:
            _install(module)
        if _names and module.__name__ in sys.modules and _names.may_be_in(module.__name__, module.__spec__.origin):
            _names.search(module.__name__)


class _Finder:
    searching: "set[str]" = set()  # noqa: RUF012 (another hook that delegates as we do would loop)

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if not (name in _watched or _names) or name in cls.searching:
            return None
        cls.searching.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module") and (
                        name in _watched or _names.may_be_in(name, spec.origin)
                    ):
                        spec.loader = _NotifyingLoader(spec.loader)  # type: ignore[assignment]
                    return spec
        finally:
            cls.searching.discard(name)
        return None


_watched: "set[str]" = set()


def watch(on_failure: "Callable[[str, Exception], None]") -> None:
    """`on_failure` is told of a probe that cannot even be imported."""
    global _on_failure
    _on_failure = on_failure
    _watched.update(_probes())
    sys.meta_path.insert(0, _Finder)
    for name in _probes():
        if sys.modules.get(name) is not None:
            _install(sys.modules[name])


def look_for(names: "list[str]") -> None:
    global _names
    _names = __import__("looptrace.record.naming", fromlist=["Names"]).Names(names)


def unwatch() -> None:
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)
    while _installed:
        _installed.pop().uninstall()
