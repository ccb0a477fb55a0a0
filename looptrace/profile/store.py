"""Saves a launch's profile in its folder, and knows whether a saved one still holds."""

import contextlib
import functools
import hashlib
import importlib
import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from looptrace import plugins
from looptrace.format import PROFILE_FILE, layout
from looptrace.profile.job import LaunchProfile

# The code whose changes may change a profile. Each library's own folder counts too.
_MAKERS = ("*.py", "format/*.py", "read/*.py", "reduce/*.py", "profile/*.py")
_LARGEST = 2**31


class _Saved(msgspec.Struct):
    code: bytes
    records: bytes
    checksum: bytes
    profile: msgspec.Raw


def encoded(profile: LaunchProfile) -> bytes:
    """Without its folder's name, since a folder may be renamed. Other files' names may not be valid UTF-8."""
    problems = [problem.encode(errors="backslashreplace").decode() for problem in profile.problems]
    portable = replace(profile, launch=replace(profile.launch, name=""), problems=problems)
    return msgspec.msgpack.encode(portable, enc_hook=_from_numpy)


def decoded(content: bytes | msgspec.Raw, folder_name: str = "") -> LaunchProfile:
    profile = msgspec.msgpack.decode(content, type=LaunchProfile, dec_hook=_to_numpy)
    profile.launch.name = folder_name
    return profile


def records_stamp(folder: Path) -> bytes:
    """Changes whenever a capture file is added, removed or rewritten. Empty if there are none."""
    found = []
    for path in layout.capture_files(folder):
        with contextlib.suppress(OSError):
            found.append((path.name, (status := path.stat()).st_size, status.st_mtime_ns))
    return _digest(ascii(found).encode()) if found else b""


def save(folder: Path, content: bytes, records: bytes) -> None:
    """A profile only saves time, so one that cannot be written, as in a read-only run, is no error."""
    draft = folder / f".{PROFILE_FILE}.{os.getpid()}"
    with contextlib.suppress(OSError):
        try:
            draft.write_bytes(msgspec.msgpack.encode(_Saved(_code(), records, _digest(content), msgspec.Raw(content))))
            draft.replace(folder / PROFILE_FILE)
        finally:
            draft.unlink(missing_ok=True)


def load(folder: Path) -> LaunchProfile | None:
    """None unless it is whole, and was made by this code from the records that are there now, if any are."""
    path = folder / PROFILE_FILE
    with contextlib.suppress(OSError, ValueError, TypeError, msgspec.MsgspecError):
        if path.is_file() and path.stat().st_size < _LARGEST:
            saved = msgspec.msgpack.decode(path.read_bytes(), type=_Saved)
            is_current = saved.code == _code() and records_stamp(folder) in (b"", saved.records)
            if is_current and saved.checksum == _digest(saved.profile):
                return decoded(saved.profile, folder.name)
    return None


@functools.cache
def _code() -> bytes:
    """A digest of the source that makes profiles. Unlike a version number, nobody can forget to raise it."""
    files = [file for pattern in _MAKERS for file in sorted(Path(__file__).parents[1].glob(pattern))]
    for library in (library for library in plugins.installed() if plugins.library_of(library.kind or "")):
        folders = importlib.import_module(library.package).__path__
        files += (file for folder in folders for file in sorted(Path(folder).glob("*.py")))
    return _digest(b"".join(file.read_bytes() for file in files))


def _digest(content: bytes | msgspec.Raw) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()


def _from_numpy(value: Any) -> Any:
    """Durations keep seven digits, which is more than they were measured to."""
    if isinstance(value, np.generic):
        return value.item()
    array = value.astype("<f4") if value.dtype.kind == "f" else value
    return array.dtype.str, array.shape, array.tobytes()


def _to_numpy(_: type, value: Any) -> Any:
    dtype, shape, content = value
    return np.frombuffer(content, dtype).reshape(shape)
