"""`with looptrace.trace():`. This runs in the user's process; sampling and reporting run in a child."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from looptrace.capture import session
from looptrace.capture.budget import DEFAULT_BUDGET, budget_in_bytes
from looptrace.capture.recorder import Recorder
from looptrace.capture.writer import Writer
from looptrace.capture.yama import admit_reader
from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_SUFFIX, REPORT_FILE, SUMMARY_FILE, Shared
from looptrace.launch.folder import NoRoom, RunFolder, claim, is_last_to_end
from looptrace.launch.siblings import part_name
from looptrace.notebook import inline_frame


class trace:
    """Trace the loaders used inside the block, and write the run's outputs on leaving it.

    `folder` defaults to a new one under looptrace-runs/. `native=False` loads none of our C++.
    `detail=True` records every function call in a few samples of each worker. `budget` is the most disk space
    that the capture may take, in bytes or as text such as "200MB". `stacks=False` reads no Python stacks.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        native: bool = True,
        detail: bool = False,
        budget: int | str = DEFAULT_BUDGET,
        stacks: bool = True,
    ) -> None:
        self._requested = folder
        self._options = {"native": native, "detail": detail, "budget": budget_in_bytes(budget), "sample_stacks": stacks}
        self._folder: Path | None = None
        self._exits: list[contextlib.ExitStack] = []

    @property
    def folder(self) -> Path:
        if self._folder is None:
            raise LooptraceError("a trace has no folder until its `with` block is entered and has room to record")
        return self._folder

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json, once the block has ended."""
        try:
            summary: dict[str, Any] = json.loads((self.folder / SUMMARY_FILE).read_bytes())
        except FileNotFoundError:
            raise LooptraceError(
                "there is no summary: it is written when the `with` block ends, if it can be"
            ) from None
        return summary

    def _repr_html_(self) -> str | None:
        """A notebook shows the report, once there is one."""
        try:
            return inline_frame(self.report.read_text("utf-8"))
        except (LooptraceError, OSError):
            return None

    def __enter__(self) -> "trace":
        options = {"began": time.monotonic_ns(), "python": sys.executable, **self._options}
        options["command"] = [os.path.basename(sys.executable), *sys.argv]
        try:
            folder = claim(self._requested, Path(sys.argv[0]).stem, options, part_name(), _say)
        except NoRoom as error:
            _say(str(error))
            self._folder = None
            self._exits.append(contextlib.ExitStack())
            return self
        self._folder = folder.resolved
        with contextlib.ExitStack() as stack:
            outer = session.recorder()
            stack.enter_context(_excerpt(folder, outer) if outer else _recording(folder))
            self._exits.append(stack.pop_all())
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.pop().close()


@contextlib.contextmanager
def _recording(folder: RunFolder) -> Iterator[None]:
    pid = os.getpid()
    # In its own session, so that Ctrl-C leaves it to report, as it does if this process is killed.
    watcher = _start_looptrace(sys.executable, "_watch", str(folder.path), str(pid))
    if folder.control.options["sample_stacks"]:
        folder.control.words[Shared.STACK_READER] = watcher.pid
        admit_reader(watcher.pid)
    assert watcher.stdout
    watcher.stdout.readline()
    session.start(str(folder.capture))
    try:
        yield
    finally:
        session.stop()
        if os.getpid() == pid:  # a forked child may leave the block too
            folder.control.close()
            _finish(folder, watcher, sys.executable)


@contextlib.contextmanager
def _excerpt(folder: RunFolder, outer: Recorder) -> Iterator[None]:
    """Inside another trace, this one is a copy of that one's records, limited to the block."""
    pid, began, python = os.getpid(), time.monotonic_ns(), outer.control.options["python"]
    try:
        yield
    finally:
        if os.getpid() == pid:
            ended = time.monotonic_ns()
            with contextlib.suppress(OSError):
                for file in Path(outer.folder).glob("*" + CAPTURE_SUFFIX):
                    shutil.copy(file, folder.capture)
                Writer(str(folder.capture), folder.control).note("window", start=began, end=ended)
            _finish(folder, _start_looptrace(python, "_watch", str(folder.resolved)), python)


def _finish(folder: RunFolder, reporter: "subprocess.Popen[bytes]", python: str) -> None:
    """Each rank gets its own part's outputs, and the last to finish also reports on the whole job."""

    def report(run: Path) -> bytes:
        return _start_looptrace(python, "_watch", str(run)).communicate()[0]

    try:
        text = reporter.communicate()[0]
    finally:
        folder.release()
    if reporter.returncode < 0:  # it was killed, but the records are whole
        text = report(folder.resolved)
    if folder.whole:
        text = report(folder.resolved.parent) if is_last_to_end(folder.resolved.parent) else b""
    _show(text.decode(errors="replace"))


def _say(message: str) -> None:
    _show(f"looptrace: {message}\n")


def _show(text: str) -> None:
    """Through our own sys.stderr, which in a notebook is not the descriptor that a child has."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)


def _start_looptrace(python: str, *arguments: str) -> "subprocess.Popen[bytes]":
    environment = {name: value for name, value in os.environ.items() if name != session.CAPTURE_VARIABLE}
    if sys.stderr is not None and sys.stderr.isatty() and "NO_COLOR" not in environment:
        environment["FORCE_COLOR"] = "1"
    # Not `-m`, which would let a file in the working directory shadow one of our imports.
    package_parent = str(Path(__file__).parents[2])
    script = f"import sys; del sys.path[0]; sys.path.append({package_parent!r}); import looptrace.cli as c; c.main()"
    return subprocess.Popen(
        [python, "-c", script, *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
