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

from looptrace import plugins
from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_SUFFIX, REPORT_FILE, SUMMARY_FILE, Shared
from looptrace.launch.folder import EARLIER_RUN_KEPT, NoRoom, RunFolder, claim
from looptrace.launch.probe_table import write_probe_table
from looptrace.launch.siblings import launcher_count, part_name
from looptrace.notebook import inline_frame
from looptrace.own_command import own_command
from looptrace.probes import data_check
from looptrace.record import session
from looptrace.record.budget import DEFAULT_BUDGET, budget_in_bytes
from looptrace.record.imports import start_tracing
from looptrace.record.recorder import Recorder
from looptrace.record.writer import Writer
from looptrace.record.yama import admit_reader
from looptrace.redaction import safe_command


class trace:
    """Trace the loaders used inside the block, and write the run's outputs on leaving it.

    `folder` defaults to a new one under looptrace-runs/. `native=False` loads none of our C++.
    `detail=True` records every function call in a few samples of each worker. `budget` is the most disk space
    that the capture may take, in bytes or as text such as "200MB". `stacks=False` reads no Python stacks.
    `check_data=True` also fingerprints what each loader returns, for `looptrace compare --same-data`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        native: bool = True,
        detail: bool = False,
        budget: int | str = DEFAULT_BUDGET,
        stacks: bool = True,
        check_data: bool = False,
    ) -> None:
        self._requested = folder
        self._options = {"native": native, "detail": detail, "budget": budget_in_bytes(budget), "sample_stacks": stacks}
        self._check_data_for = data_check.USUAL_SECONDS if check_data else None
        self._folder: RunFolder | None = None
        self._exits: list[contextlib.ExitStack] = []

    @property
    def folder(self) -> Path:
        if self._folder is None:
            raise LooptraceError("a trace has no folder until its `with` block is entered and has room to record")
        return self._folder.resolved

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
        options = {"began": time.monotonic_ns(), "python": sys.executable, "launchers": launcher_count()}
        options |= self._options | data_check.options_for(self._check_data_for)
        options["command"] = [os.path.basename(sys.executable), *safe_command(sys.argv)]
        try:
            folder = claim(self._requested, Path(sys.argv[0]).stem, options, part_name(), _say)
        except NoRoom as error:
            _say(str(error))
            self._folder = None
            self._exits.append(contextlib.ExitStack())
            return self
        self._folder = folder
        with contextlib.ExitStack() as stack:
            outer = session.recorder()
            stack.enter_context(_excerpt(folder, outer) if outer else _recording(folder))
            self._exits.append(stack.pop_all())
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        if self._folder and error and not (isinstance(error, SystemExit) and not error.code):
            self._folder.raised = type(error).__name__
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
    if not any(line.endswith(b"ready\n") for line in watcher.stdout):
        # The watcher died before it could list the probes. looptrace's own can be listed without a search.
        write_probe_table(folder.capture, folder.control, plugins.built_in())
    start_tracing(str(folder.capture))
    try:
        yield
    finally:
        session.stop()
        if os.getpid() == pid:  # a forked child may leave the block too
            _note_error(folder)
            folder.control.close()
            _finish(folder, watcher, sys.executable)


@contextlib.contextmanager
def _excerpt(folder: RunFolder, outer: Recorder) -> Iterator[None]:
    """Inside another trace, this one is a copy of that one's records, limited to the block."""
    pid, began, python = os.getpid(), time.monotonic_ns(), outer.control.options["python"]
    delivered = _deliveries(outer)
    try:
        yield
    finally:
        if os.getpid() == pid:
            ended = time.monotonic_ns()
            with contextlib.suppress(OSError):
                for file in Path(outer.folder).glob("*" + CAPTURE_SUFFIX):
                    shutil.copy(file, folder.capture)
                Writer(str(folder.capture), folder.control).note("window", start=began, end=ended)
            _note_error(folder)
            folder.control.mark_first_batch(outer.control.first_batch if _deliveries(outer) > delivered else 0)
            _finish(folder, None, python)


def _deliveries(recorder: Recorder) -> int:
    return sum(meter.loader.delivered for meter in recorder.shared.get("meters", {}).values())


def _note_error(folder: RunFolder) -> None:
    if folder.raised:
        Writer(str(folder.capture), folder.control, is_exempt=True).note("job", pid=os.getpid(), raised=folder.raised)


def _finish(folder: RunFolder, watcher: "subprocess.Popen[bytes] | None", python: str) -> None:
    """Each rank gets its own part's outputs, and the last to finish also reports on the whole job."""

    def report(run: Path) -> bytes:
        try:
            return _start_looptrace(python, "_watch", str(run)).communicate()[0]
        except OSError as error:  # the program goes on without its report
            return f"looptrace: the report could not be written: {error.strerror}.\n".encode()

    def reduce() -> None:
        with contextlib.suppress(OSError):
            _start_looptrace(python, "_reduce", str(folder.resolved)).communicate()

    try:
        text = watcher.communicate()[0] if watcher else b""
    except BaseException:
        folder.release()
        raise
    # The profile that the watcher saved is of the records on the local disk, and not of the copies that are kept.
    folder.release(meanwhile=reduce if folder.whole and folder.capture.parent != folder.resolved else None)
    if watcher is None or watcher.returncode < 0:  # one that was killed leaves the records whole
        text = report(folder.resolved)
    recorded_in, run = folder.resolved, folder.settle(has_succeeded=not folder.raised)
    if has_moved := folder.resolved != recorded_in:
        _say(EARLIER_RUN_KEPT.format(folder.whole or folder.path, run))
    if folder.whole or has_moved:
        text = report(folder.resolved.parent if folder.whole else folder.resolved) if run else b""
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
    return subprocess.Popen(
        own_command(python, *arguments),
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
