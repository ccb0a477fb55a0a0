"""Whose code a file is, judged by its path alone: a run may be read on a machine that has none of its files."""

import re
from collections.abc import Iterable

_OWN_FOLDERS = "record|probes|libraries|format|launch|capture"
_OWN_MODULES = "__init__|format|installs|layout|plugins|errors|notebook|redaction"
OWN_FILE = rf"(^|/)looptrace/(({_OWN_FOLDERS})/.*|{_OWN_MODULES})\.py$"
"""The parts of looptrace that run inside a job, under the names that they have in any stored run."""

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/]+?)(?:\.py$|/(dali/)?)")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.\d+t?/([^/]+?)(?:\.py$|/)|<frozen (\w+)")
_NOTEBOOK_OR_PROMPT = ("<stdin>", "<ipython-input", "<python-input")


def package_of(file: str, libraries: Iterable[str] = ()) -> str | None:
    """The top-level package or module of a library's file, and None for the user's own.

    `libraries` are the folders of those that the run found outside `site-packages`.
    """
    file = _as_if_installed(file, libraries)
    if installed := _INSTALLED.match(file):
        return "nvidia.dali" if installed[1] == "nvidia" and installed[2] else installed[1]
    if standard := _STANDARD.match(file):
        return standard[1] or standard[2]
    # Such as the methods that dataclasses write, and the `-c` with which multiprocessing starts a process.
    return "generated code" if file.startswith("<") and not file.startswith(_NOTEBOOK_OR_PROMPT) else None


def short_path(file: str, libraries: Iterable[str] = ()) -> str:
    """The user's file by its name, and a library's from its package down, so that the two are not confused."""
    file = _as_if_installed(file, libraries)
    return file.rpartition("-packages/" if "-packages/" in file else "/")[2]


def short_place(file: str, line: int | None, libraries: Iterable[str] = ()) -> str:
    """As in "train.py:88"."""
    return f"{short_path(file, libraries)}:{line}"


def _as_if_installed(file: str, libraries: Iterable[str]) -> str:
    folder = next((folder for folder in libraries if (file + "/").startswith(folder + "/")), None)
    return f"/site-packages{file[folder.rfind('/') :]}" if folder else file
