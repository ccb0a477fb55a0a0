"""Writes sampled stacks into the capture. Each frame, function and name is written once, and then referred to."""

import os
from functools import partial

from looptrace import format as fmt
from looptrace.format import Stream
from looptrace.format.kernel import FILE, OUTSIDE_THE_GIL, SOCKET
from looptrace.installs import library_folder, working_directory
from looptrace.observe.sink import Sink
from looptrace.observe.stacks.code import Function
from looptrace.observe.stacks.threads import Sample
from looptrace.observe.stacks.tree import CallTree, Frame
from looptrace.packages import package_of

# Each limit is the smaller of a fixed one, and one that keeps stacks to a small part of the run's budget.
_MOST_NODES, _BUDGET_PER_NODE = 200_000, 1000
_MOST_NAMES, _BUDGET_PER_NAME = 2000, 20_000
_RECORDS_PER_E_FOLD, _BUDGET_PER_RECORD = 20_000, 4000


class StackWriter:
    def __init__(self, writer: Sink, budget: int, home: str | None = None) -> None:
        """`home` is the job's working directory, if that is not ours."""
        self._writer = writer
        self._functions: dict[Function, int] = {}
        self._names: dict[str | None, int] = {None: 0}
        self._libraries: set[str] = set()
        self._homes = {home} if home else set(working_directory())
        self._before_the_script = {0}  # the tree's root, and the frames of `python -m`
        self._most_names = min(_MOST_NAMES, budget // _BUDGET_PER_NAME)
        self.records_per_e_fold = max(1, min(_RECORDS_PER_E_FOLD, budget // _BUDGET_PER_RECORD))
        self.tree = CallTree(min(_MOST_NODES, budget // _BUDGET_PER_NODE), self._write_frame)

    def write(self, time: int, weight: int, pid: int, tid: int, sample: Sample) -> None:
        (stack, doubted), state, blocked_on = sample
        name = self._names.get(blocked_on)
        if name is None:
            name = self._new_name(blocked_on or "")
        segment, offset = self._writer.reserve(Stream.STACKS, fmt.STACK.size)
        fmt.STACK.pack_into(segment.buffer, offset, time, weight, pid, tid, stack, name, state)
        if doubted:
            amend = partial(fmt.STACK_ID.pack_into, segment.buffer, offset + fmt.STACK_ID_OFFSET)
            self.tree.amend_later(stack, doubted, amend)

    def _write_frame(self, node: int, parent: int, frame: Frame) -> None:
        if parent in self._before_the_script:
            if package_of(frame.function.file) == "runpy":
                self._before_the_script.add(node)
            else:
                self._homes.add(frame.function.file)
        if (function := self._functions.get(frame.function)) is None:
            self._note_library(frame.function.file)
            function = self._functions[frame.function] = len(self._functions) + 1
            self._writer.note("function", id=function, **frame.function._asdict())
        segment, offset = self._writer.reserve(Stream.FRAMES, fmt.FRAME.size)
        fmt.FRAME.pack_into(segment.buffer, offset, parent, function, frame.line, node)

    def _note_library(self, file: str) -> None:
        """The run may be read on a machine that has none of the files that show whose code this is."""
        if not package_of(file, self._libraries) and (folder := library_folder(file, self._homes)):
            self._libraries.add(folder)
            self._writer.note("library", folder=folder)

    def _new_name(self, name: str) -> int:
        """A dataset may have a file for every sample. Past a limit only the folder is named, and then not that."""
        is_path = not name.startswith(("a ", "sockets ", OUTSIDE_THE_GIL))
        if len(self._names) >= 2 * self._most_names:
            name = FILE if is_path else SOCKET if name.startswith(SOCKET) else name
        elif len(self._names) >= self._most_names and is_path:
            name = os.path.join(os.path.dirname(name), "*")
        if name not in self._names:
            self._names[name] = len(self._names)
            self._writer.note("blocker", id=self._names[name], name=name)
        return self._names[name]
