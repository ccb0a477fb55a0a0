"""What a library's folder declares, and how such folders are found. See "Adding a loader" in docs/extending.md.

Probes import this inside the job, so at the top it imports only what they need anyway.
"""

import functools
import importlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

ENTRY_POINT_GROUP = "looptrace.libraries"

WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
DEPTHS = (2, 3, 4, 8, 16)

Settings = dict[str, Any]
"""Values, by the setting's name."""


class Setting(NamedTuple):
    """An argument of a loader that `--set` can impose and a simulation can vary."""

    name: str
    role: Literal["workers", "threads", "depth", "order", "persistence", "processes"]
    """The last three are true or false, and "processes" says whether workers are processes in place of threads. The
    others are whole numbers from `least` to `most`."""
    candidates: tuple[Any, ...]
    """The values worth trying, cheapest first."""
    least: int = 1
    most: int = 1024
    risk: str | None = None
    """What changing it may do to the job, besides changing its speed."""
    spelling: str | None = None
    """As the user's script has it, where that differs from `name`."""
    raised_with: str | None = None
    """Another setting that must be as high for this one to gain anything."""
    needs_code: bool = False
    """The loader has no such argument, so the user must give it one."""
    needs_workers: bool = False
    """It means nothing to a loader that has no workers."""

    @property
    def is_flag(self) -> bool:
        return self.role in ("order", "persistence", "processes")


class Library(NamedTuple):
    """The value of `LIBRARY` in a library's `__init__.py`."""

    probes: Mapping[str, tuple[str, ...]]
    """For each of the library's modules, the modules whose `probe` is installed once the job has imported it.
    They are installed in this order. A name that starts with a dot is inside the library's folder."""
    kind: str | None = None
    """What its probe's notes call its loaders. With a kind, the folder also has `reader.py` and `model.py`."""
    title: str | None = None
    """What people call such a loader, in "No ... was iterated"."""
    settings: tuple[Setting, ...] = ()
    loader_files: str | None = None
    """A regular expression for the files that run its loaders. Their frames are never shown as a costly line."""
    entry_functions: tuple[str, ...] = ()
    """The functions in those files that call the user's code. A sample's stack is shown from the innermost of them."""
    package: str = ""
    """Filled in when it is found."""

    def module(self, name: str) -> Any:
        return importlib.import_module(f"{self.package}.{name}")


def _load(package: str) -> Library:
    library: Library = importlib.import_module(package).LIBRARY
    probes = {
        observed: tuple(package + name if name.startswith(".") else name for name in names)
        for observed, names in library.probes.items()
    }
    return library._replace(package=package, probes=probes)


def built_in() -> list[Library]:
    """looptrace's own folders."""
    from pathlib import Path

    declarations = sorted(Path(__file__).with_name("libraries").glob("*/__init__.py"))
    return [_load(f"looptrace.libraries.{file.parent.name}") for file in declarations]


@functools.cache
def _search() -> tuple[list[Library], list[str]]:
    """Someone else's plug-in, or any package's broken metadata, must not keep a job from running."""
    from importlib.metadata import entry_points

    found, failures = built_in(), []
    try:
        packages = {entry.module for entry in entry_points(group=ENTRY_POINT_GROUP)}
    except Exception as error:
        return found, [f"Plug-ins could not be listed, and are left out: {error!r}."]
    for package in sorted(packages - {library.package for library in found}):
        try:
            found.append(_load(package))
        except (Exception, SystemExit) as error:
            failures.append(f"The plug-in {package} could not be loaded, and is left out: {error!r}.")
    return found, failures


def installed() -> list[Library]:
    """looptrace's own folders, and those that other packages name in an entry point. Never call this in a job."""
    return _search()[0]


def failed_to_load() -> list[str]:
    return _search()[1]


def library_of(kind: str) -> Library | None:
    """None for a kind that nothing installed can read. Never call this in a job."""
    library = next((library for library in installed() if library.kind == kind), None)
    return library if library and _can_read(library.package) else None


@functools.cache
def _can_read(package: str) -> bool:
    """Every report asks every reader about notes and threads, so one broken plug-in would otherwise fail them all."""
    if package.startswith("looptrace.libraries."):
        return True
    try:
        for module, name in (("model", "Model"), ("reader", "Reader")):
            getattr(importlib.import_module(f"{package}.{module}"), name)
    except (Exception, SystemExit) as error:
        failed_to_load().append(f"The plug-in {package} cannot read runs, and is left out of this report: {error!r}.")
        return False
    return True


def known_settings() -> dict[str, Setting]:
    """By name. Where libraries share a name, it accepts whatever any of them does."""
    found: dict[str, Setting] = {}
    for setting in (setting for library in installed() for setting in library.settings):
        other = found.get(setting.name, setting)
        found[setting.name] = other._replace(least=min(other.least, setting.least), most=max(other.most, setting.most))
    return found


def hint_at_counterpart(name: str, reported: Iterable[str]) -> str:
    """For another library's name for the number of workers: a question that offers the one that a job reported."""
    counts = [each.name for each in known_settings().values() if each.role == "workers"]
    own = [each for each in reported if each in counts]
    return f" Did you mean {own[0]}?" if name in counts and own and name not in own else ""


def is_moot(name: str, kind: str, reported: Settings) -> bool:
    """Whether it is a setting of workers, and the loader that reported these settings has none."""
    declared = _settings_of(kind)
    has_workers = any(reported.get(setting.name) for setting in declared if setting.role == "workers")
    return not has_workers and any(setting.name == name and setting.needs_workers for setting in declared)


def is_in_force(name: str, value: object, kind: str, reported: Settings) -> bool:
    """Whether a loader that reported these settings ran as `--set name=value` asked, as far as that applies to it."""
    # A loader that has no workers may have no stage for them, and then it does not report their number.
    counts_workers = any(setting.name == name and setting.role == "workers" for setting in _settings_of(kind))
    return is_moot(name, kind, reported) or bool(reported.get(name, 0 if counts_workers else None) == value)


def _settings_of(kind: str) -> tuple[Setting, ...]:
    return library.settings if (library := library_of(kind)) else ()


def known_loaders() -> str:
    """As in "DataLoader, DALI pipeline or Grain dataset"."""
    *others, last = sorted((library.title for library in installed() if library.title), key=len)
    return f"{', '.join(others)} or {last}"
