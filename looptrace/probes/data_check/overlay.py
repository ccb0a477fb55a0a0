"""Sends a child's writes to a scratch folder, and lets it read them back from there.

A dataset that caches its samples on disk then behaves in the check as it will in the job, and the job finds none of
the check's files.
"""

import builtins
import errno
import functools
import io
import os
import shutil
from collections.abc import Callable
from os import listdir, lstat, mkdir
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NOT_FILES = ("/proc/", "/sys/", "/dev/null", "/dev/fd/", "/dev/std", "/dev/tty")
_LARGEST_COPY = 1 << 28

_scratch = ""
_removed: set[str] = set()
_open, _unlink, _replace = open, os.unlink, os.replace


def install(scratch: str) -> None:
    global _scratch
    _scratch = scratch
    redirect(
        io, "open", lambda mode="r", *_, **__: bool(set(mode) & set("wax+")), lambda mode="r", *_, **__: "w" in mode
    )
    vars(builtins)["open"] = io.open
    redirect(os, "open", lambda flags, *_, **__: flags & _WRITING, lambda flags, *_, **__: flags & os.O_TRUNC)
    for name in ("stat", "lstat", "access", "scandir"):
        redirect(os, name, False)
    for name in ("utime", "chmod", "truncate", "mkdir"):
        redirect(os, name, True)
    vars(os).update(listdir=_list, remove=_remove, unlink=_remove, rmdir=_remove, rename=_rename, replace=_rename)


def redirect(owner: Any, name: str, writes: bool | Callable[..., object], replaces: Any = False) -> None:
    """For a function whose first argument is a path. `writes` and `replaces` may be functions of its other ones."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def redirected(*arguments: Any, **options: Any) -> Any:
        if arguments and options.get("dir_fd") is None:
            path, *rest = arguments
            is_write, is_whole = (each(*rest, **options) if callable(each) else each for each in (writes, replaces))
            arguments = (to_write(path, bool(is_whole)) if is_write else to_read(path), *rest)
        return original(*arguments, **options)

    setattr(owner, name, redirected)


def to_read(path: Any) -> Any:
    if (real := _real(path)) is None:
        return path
    is_ours = real in _removed or (
        _exists(_scratch + real) and not (_is_a_folder(real) and _is_a_folder(_scratch + real))
    )
    return _scratch + real if is_ours else path


def to_write(path: Any, replaces: bool = True) -> Any:
    """A file that is only partly changed is copied first."""
    if (real := _real(path)) is None:
        return path
    ours, folder = _scratch + real, os.path.dirname(real)
    if _is_a_folder(folder):
        _make_folders(_scratch + folder)
    if _exists(real) and not _exists(ours) and real not in _removed:
        if _is_a_folder(real):
            mkdir(ours)
        elif not replaces:
            _copy(real, ours)
    return ours


def _real(path: Any) -> str | None:
    """None for what is not redirected."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    real = os.path.abspath(os.fsdecode(path))
    return None if real.startswith((_scratch, *_NOT_FILES)) else real


def _exists(path: str) -> bool:
    try:
        lstat(path)
    except (OSError, ValueError):
        return False
    return True


def _is_a_folder(path: str) -> bool:
    return _exists(path + "/.")


def _make_folders(path: str) -> None:
    if not _exists(path):
        _make_folders(os.path.dirname(path))
        mkdir(path)


def _copy(source: str, target: str) -> None:
    with _open(source, "rb") as old:
        if os.fstat(old.fileno()).st_size > _LARGEST_COPY:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), source)
        with _open(target, "wb") as new:
            shutil.copyfileobj(old, new)


def _list(path: Any = ".") -> list[Any]:
    names = listdir(to_read(path))
    if (real := _real(path)) is None or isinstance(path, bytes):
        return names
    kept = [name for name in names if os.path.join(real, name) not in _removed]
    return list(dict.fromkeys([*kept, *(listdir(_scratch + real) if _is_a_folder(_scratch + real) else ())]))


def _remove(path: Any, *, dir_fd: int | None = None) -> None:
    if dir_fd is not None:
        path = os.path.join(os.readlink(f"/proc/self/fd/{dir_fd}"), os.fsdecode(path))
    lstat(to_read(path))
    if real := _real(path):
        _removed.add(real)
    if not _is_a_folder(ours := _scratch + real if real else os.fsdecode(path)) and _exists(ours):
        _unlink(ours)


def _rename(source: Any, target: Any, **options: Any) -> None:
    _replace(to_write(source, replaces=False), to_write(target), **options)
    if real := _real(source):
        _removed.add(real)
