"""Records on a local disk where the run's own folder cannot be mapped safely, and moves the files afterwards.

On a network file system, a write to mapped memory can block the job, or kill it with SIGBUS.
"""

import contextlib
import mmap
import os
import re
import shutil
from pathlib import Path

from looptrace.format import CAPTURE_FOLDER, CAPTURE_SUFFIX, CONTROL_FILE, SCRATCH_FOLDER, SIZES_SUFFIX
from looptrace.format.layout import STAGING_POINTER, records
from looptrace.record.session import PROBE_TABLE
from looptrace.record.writer import unique_stem

LOCAL_VARIABLE = "LOOPTRACE_LOCAL_DIR"
_REMOTE = re.compile(
    r"nfs\d?|cifs|smb.*|lustre|gpfs|beegfs|ceph|glusterfs|panfs|wekafs|afs|9p|virtiofs|drvfs|fuse(\..*)?"
)


def stage(capture: Path) -> Path:
    """Return the folder to record into, which is `capture` itself if that will do."""
    chosen = os.environ.get(LOCAL_VARIABLE)
    if not chosen and is_mappable(capture):
        return capture
    local = (Path(path) for path in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm") if path)
    staged = Path(chosen or next(filter(is_mappable, local), "/tmp")).resolve() / f"looptrace-{unique_stem()}"
    staged.mkdir(mode=0o700, parents=True)
    (capture / STAGING_POINTER).write_bytes(os.fsencode(staged))
    return staged


def gather(run: Path, staged: Path) -> None:
    """Move a staged run's records home. If that fails they stay where they are, and can still be read there."""
    home = run / CAPTURE_FOLDER
    remove_scratch(staged)
    if staged == home:
        return
    with contextlib.suppress(OSError):
        files = list(staged.glob("*" + CAPTURE_SUFFIX))
        if records(run) == staged:  # otherwise the run has been deleted, and its records go with it
            for file in files:
                shutil.copyfile(file, home / file.name)
            (home / STAGING_POINTER).unlink()
        for file in (*files, staged / CONTROL_FILE):
            file.unlink(missing_ok=True)
        staged.rmdir()


def remove_scratch(capture: Path) -> None:
    with contextlib.suppress(OSError):
        (capture / PROBE_TABLE).unlink(missing_ok=True)
        for suffix in (CAPTURE_SUFFIX, SIZES_SUFFIX):
            for file in (capture / SCRATCH_FOLDER).glob("*" + suffix):
                file.unlink()
        (capture / SCRATCH_FOLDER).rmdir()


def is_mappable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        if _REMOTE.fullmatch(file_system(folder.resolve(), Path("/proc/self/mounts").read_text(errors="replace"))):
            return False
    trial = folder / f".{unique_stem()}"
    try:
        with trial.open("x+b", buffering=0) as file:
            file.write(bytes(8))
            mmap.mmap(file.fileno(), 8).close()
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            trial.unlink()
    return True


def file_system(path: Path, mounts: str) -> str:
    """The type of the innermost mount that holds `path`, in a table like /proc/self/mounts."""
    found, depth = "", 0
    for _, escaped, kind, *_ in (line.split(" ") for line in mounts.splitlines()):
        point = Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped))
        if path.is_relative_to(point) and len(point.parts) >= depth:
            found, depth = kind, len(point.parts)
    return found
