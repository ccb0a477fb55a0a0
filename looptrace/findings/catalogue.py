"""Finds the files that hold findings. One whose name starts with an underscore only helps its neighbours."""

import functools
import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from looptrace.findings.cause import Cause
from looptrace.findings.finding import Case, Finding

_USUAL_ORDER = 50


@functools.cache
def _modules(kind: str) -> list[ModuleType]:
    folder = importlib.import_module(f"looptrace.findings.{kind}s")
    names = (file.name for file in pkgutil.iter_modules(folder.__path__) if not file.name.startswith("_"))
    modules = (importlib.import_module(f"{folder.__name__}.{name}") for name in names)
    return sorted(modules, key=lambda module: getattr(module, "ORDER", _USUAL_ORDER))


@functools.cache
def causes() -> list[type[Cause]]:
    """The most specific first."""
    classes = (
        value
        for module in _modules("cause")
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Cause) and value.__module__ == module.__name__
    )
    return sorted(classes, key=lambda cause: cause.order)


def findings_of(case: Case, *kinds: str) -> Iterator[Finding]:
    """Each kind's are in the order of their files' `ORDER`, where they have one, and then of their names."""
    for kind in kinds:
        yield from (replace(finding, kind=kind) for module in _modules(kind) if (finding := module.find(case)))
