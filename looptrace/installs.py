"""Finds the libraries that lie outside `site-packages`, by looking at the files around them.

This runs where the job does: inside it, for the line that builds a loader, and in the launcher, which records what it
finds beside the stacks. `packages.py` then needs only paths.
"""

import functools
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

# People often keep their own script inside a clone of one of these, and some have no classifiers to be known by.
_WELL_KNOWN = frozenset(
    {"albumentations", "litdata", "monai", "timm", "torch", "torch_geometric", "torchaudio", "torchdata"}
    | {"torchvision", "ultralytics", "webdataset"}
)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_PUBLISHED = re.compile(rb"(?:Development Status|Intended Audience|Programming Language) :: ")
_TOP_LEVEL = re.compile(rb"^[\w-]+(?:\.py(?=,)|(?=/))", re.MULTILINE)


class _Library(NamedTuple):
    folder: str
    checkout: str | None = None
    """If the job is run from inside this folder, the code is the user's own project after all."""


def library_folder(file: str, homes: Iterable[str]) -> str | None:
    """The top-level package or module that holds a library's file, and None for the user's own.

    `homes` are the job's script and its working directory.
    """
    if not os.path.isabs(file) or not (library := _library_at(file)):
        return None
    is_theirs = library.checkout and any((home + os.sep).startswith(library.checkout + os.sep) for home in homes)
    return None if is_theirs else library.folder


def working_directory() -> list[str]:
    """Empty if it has been deleted."""
    try:
        return [os.getcwd()]
    except OSError:
        return []


@functools.lru_cache(maxsize=4096)
def _library_at(file: str) -> _Library | None:
    # A package may have folders with no `__init__.py`, so the outermost that has one is looked for all the way up.
    paths = [file, *_parents(file)]
    top = next((path for path in reversed(paths[1:]) if _holds(path, "__init__.py")), file)
    for path in (top, os.path.dirname(top)):  # the second is for a namespace package, such as `nvidia`
        if os.path.basename(path) in _installed_in(os.path.dirname(path)):
            return _Library(path)
    if os.path.basename(top) in _WELL_KNOWN:
        return _Library(top)
    project = next((path for path in _parents(top)[:2] if _holds(path, *_PROJECT_FILES)), None)
    if top == file or not project or not _is_published(project):
        return None
    return _Library(top, next((path for path in _parents(top) if _holds(path, ".git")), project))


def _parents(path: str) -> list[str]:
    """Nearest first."""
    parent = os.path.dirname(path)
    return [] if parent == path else [parent, *_parents(parent)]


@functools.lru_cache(maxsize=4096)
def _holds(folder: str, *names: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The packages and modules that an installer put here, as `pip install --target` does."""
    try:
        records = [os.path.join(folder, name, "RECORD") for name in os.listdir(folder) if name.endswith(".dist-info")]
    except (OSError, ValueError):
        return frozenset()
    return frozenset(name.decode() for record in records for name in set(_TOP_LEVEL.findall(_read(record))))


@functools.cache
def _is_published(project: str) -> bool:
    """Whether it describes itself to PyPI, as a library does and private code seldom does."""
    return any(_PUBLISHED.search(_read(os.path.join(project, name))) for name in _PROJECT_FILES)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
