"""Runs passes over a dataset in forked children, which may hang or crash and are always thrown away."""

import contextlib
import json
import os
import select
import shutil
import signal
import time
import warnings
from collections.abc import Callable, Generator
from typing import Any, NoReturn

from looptrace import words
from looptrace.probes.callers import is_own_file, is_users_file
from looptrace.probes.data_check import PREPARATIONS
from looptrace.probes.data_check.isolation import isolate
from looptrace.record import session
from looptrace.record.writer import unique_stem

Record = dict[str, Any]
Records = Generator[Record | None, None, None]
Pass = Callable[[], Records]
"""It yields None once it has done the least that is of any use. From then on it is stopped when its time is up."""

_FAREWELL = b"\0"


def run_in_children(passes: dict[str, Pass], seconds: float, patience: float) -> dict[str, bytes]:
    """Each pass's records as lines of JSON. A child that is still going after `patience` seconds is killed."""
    scratch = os.path.join(os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), f"looptrace-check-{unique_stem()}")
    os.mkdir(scratch, 0o700)
    children, began = list[_Child](), time.monotonic()
    try:
        for number, work in enumerate(passes.values()):
            children.append(_Child(work, os.path.join(scratch, str(number)), began + seconds))
        _listen(children, began + patience)
    finally:
        for child in children:
            child.end()
        shutil.rmtree(scratch, ignore_errors=True)
    return {name: child.records(patience) for name, child in zip(passes, children, strict=True)}


class _Child:
    def __init__(self, work: Pass, scratch: str, deadline: float) -> None:
        self.heard, self.has_finished, self._status = bytearray(), False, 0
        self.pipe, writing_end = os.pipe()
        try:
            with warnings.catch_warnings():  # Python and JAX warn of a fork in a process that has threads.
                warnings.simplefilter("ignore")
                self._pid = os.fork()
                if not self._pid:
                    _live(work, writing_end, scratch, deadline)
        except OSError:
            os.close(self.pipe)
            raise
        finally:
            os.close(writing_end)

    @property
    def has_said_all(self) -> bool:
        return self.heard.endswith(_FAREWELL)

    def end(self) -> None:
        """With anything that it has started."""
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError):
                kill(self._pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):  # The job may reap all of its children itself.
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(self.pipe)

    def records(self, patience: float) -> bytes:
        lines = bytes(self.heard[: self.heard.rfind(b"\n") + 1])
        if self.has_said_all:
            return lines
        if self.has_finished:
            return lines + _line({"fault": f"the process that checked it {words.ending(self._status)}"})
        why = "It is either that slow, and --check-for allows more time, or it waits for a thread that a fork lacks"
        return lines + _line({"fault": f"loading had not finished after {words.duration(patience)}. {why}"})


def _listen(children: list[_Child], deadline: float) -> None:
    waiting, poll = {child.pipe: child for child in children}, select.poll()
    for pipe in waiting:
        poll.register(pipe, select.POLLIN)
    while waiting and (left := deadline - time.monotonic()) > 0:
        for pipe, _ in poll.poll(1000 * left):
            child = waiting[pipe]
            child.heard += (chunk := os.read(pipe, 1 << 16))
            if not chunk or child.has_said_all:  # A process that it has started may keep the pipe open.
                child.has_finished = True
                poll.unregister(waiting.pop(pipe).pipe)


def _live(work: Pass, pipe: int, scratch: str, deadline: float) -> NoReturn:
    """Nothing may return from here into the job's code, nor run its exit handlers."""
    try:
        with open(pipe, "wb") as output:
            try:
                session.folder = None
                os.environ.pop(session.CAPTURE_VARIABLE, None)
                isolate(scratch, keep=pipe)
                for prepare in PREPARATIONS:
                    prepare()
                may_stop = False
                with contextlib.closing(work()) as records:
                    for record in records:
                        may_stop |= record is None
                        if record is not None:
                            output.write(_line(record))
                            output.flush()
                        if may_stop and time.monotonic() > deadline:
                            break
            except BaseException as error:
                output.write(_line({"fault": failure_in_words(error)}))
            output.write(_FAREWELL)
    finally:
        os._exit(0)


def _line(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


class CannotCheck(Exception):
    """Its message is our own, and says why."""


def failure_in_words(error: BaseException) -> str:
    """The program's own messages may quote its data, so only the type and the place are kept."""
    if isinstance(error, CannotCheck):
        return str(error)
    place, file, line, traceback = "", "", 0, error.__traceback__
    while traceback:
        file, line = traceback.tb_frame.f_code.co_filename, traceback.tb_lineno
        if is_users_file(file):
            place = f" at {os.path.basename(file)}:{line}"
        traceback = traceback.tb_next
    if not place and is_own_file(file):
        place = f" at looptrace's own {os.path.basename(file)}:{line}"
    said = f"loading raised {type(error).__name__}{place} in the process that checked it"
    if any(sign in str(error).lower() for sign in ("permission denied", "readonly", "read-only", "bad file desc")):
        return f"{said}, which is not allowed to change files"
    if isinstance(error, ConnectionError | EOFError):
        return f"{said}, which cannot use the job's open connections"
    return said + words.when("cuda" in str(error).lower(), ", which cannot use the job's GPU")
