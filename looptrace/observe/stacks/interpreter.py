"""A CPython interpreter in another process: its threads, and the frames that each is running.

The process runs on while it is read, so any pointer may be stale by the time that it is followed. What is returned
here is raw; `unwinder.py` decides what can be believed.
"""

import os
import struct
from operator import itemgetter
from typing import NamedTuple

from looptrace.observe.procfs import ProcFile, inner_id, root_of
from looptrace.observe.stacks import layouts
from looptrace.observe.stacks.code import CodeReader
from looptrace.observe.stacks.layouts import Layout, find_layout
from looptrace.observe.stacks.symbols import Symbols, python_symbols

RawFrame = tuple[int, int, int]  # its code object, its globals and its instruction

_WORD, _TWO_WORDS = struct.Struct("<Q"), struct.Struct("<QQ")
_PAGE = 4096
_MOST_THREADS, _DEEPEST = 4096, 2000
_ATTEMPTS = 5
_LARGEST_SNAPSHOT, _ROOM_TO_GROW = 1 << 15, 1024
_OWNED_BY_GENERATOR, _OWNED_BY_C = 1, 3
_TID_IN_PTHREAD = (720, 208, 48, 32)  # glibc on x86-64 and on aarch64, then musl on each


class NotReady(Exception):
    """The process is not running Python, or not yet."""


class ThreadState(NamedTuple):
    address: int
    pthread: int


class Interpreter:
    """Raises NotReady, Unsupported, or an OSError if the system refuses."""

    def __init__(self, pid: int, parent: "Interpreter | None" = None) -> None:
        self.pid = pid
        self.inner_pid = inner_id(pid, pid)
        """What the process calls itself, which differs if it is in a container and we are not."""
        # Not process_vm_readv, which pins pages, and so would copy those that a worker shares with its parent.
        memory = ProcFile(f"/proc/{pid}/mem")
        memory.open()
        self.read = memory.read
        # A forked child has its parent's addresses, which spares reading its long list of mappings.
        self._executable: str = os.readlink(f"/proc/{pid}/exe")
        try:
            is_fork = parent and parent._executable == self._executable and self._has_types(parent._symbols)
            self._symbols: Symbols = parent._symbols if parent and is_fork else python_symbols(pid)
            if not self._has_types(self._symbols):
                raise NotReady
            self.layout = layout = find_layout(self._symbols, self.read)
            self._address = self._word(self._symbols["_PyRuntime"] + layout.main_interpreter)
            if layout.gil_pointer is None:
                gil = self._symbols["_PyRuntime"] + (layout.runtime_gil or 0)
            elif not (gil := self._word(self._address + layout.gil_pointer)):
                raise NotReady
            self._tid_offset = self._find_tid_offset()
        except (struct.error, ValueError):
            raise NotReady from None
        self.gil = range(gil, gil + layouts.GIL_SIZE)
        self.codes: CodeReader = CodeReader(
            self.read, layout, self._symbols, parent.codes if parent and is_fork else None, root_of(pid)
        )
        self._frame, self._in_order = _frame_format(layout)
        self._state_size = max(layout.pthread + 8, (layout.chunk or 0) + 16)

    def threads_made(self) -> bytes:
        """Changes whenever a thread is added. Empty once the process has ended, or become another program."""
        return self.read(8, self._address + self.layout.threads_made)

    def threads(self) -> tuple[dict[int, ThreadState], bool]:
        """By OS thread id, and whether every thread was ready to be listed."""
        states = self._thread_states()
        # A new thread's state has its maker's id, or none, until it runs. So of two with one id, the older counts.
        threads = {tid: state for state in states if (tid := self._tid(state, self._tid_offset)) > 0}
        if self.inner_pid != self.pid:
            ours = {inner_id(self.pid, tid): tid for tid in _tids(self.pid)}
            threads = {ours[tid]: state for tid, state in threads.items() if tid in ours}
        return threads, len(threads) == len(states)

    def is_collecting(self) -> bool:
        """The flag is the whole interpreter's, and the thread that collects garbage is the one with the GIL."""
        return self.read(4, self._address + self.layout.collecting) == b"\1\0\0\0"

    def holds_the_gil(self, thread: ThreadState) -> bool:
        holder_and_locked = self.read(layouts.GIL_LOCKED + 4 - layouts.GIL_HOLDER, self.gil.start + layouts.GIL_HOLDER)
        return holder_and_locked == struct.pack("<Qi", thread.address, 1)

    def frames(self, thread: ThreadState, addresses: list[int] | None = None) -> list[RawFrame] | None:
        """Outermost first. Empty if the thread is running no Python, and None if no chain of frames was found.

        `addresses` is filled with where each frame lies, innermost first.
        """
        snapshot, start, pages = b"", 0, dict[int, bytes]()
        for _ in range(_ATTEMPTS):
            try:
                frame, chunk, top = self._top(thread)
                if not frame:
                    return []
                # Frames are copied once, and only the pointer to the top is tried again. To start afresh would
                # pass over the moments at which the stack changes fastest, and so over lines that make many calls.
                if chunk and not snapshot:
                    start = max(chunk, top - _LARGEST_SNAPSHOT)
                    snapshot = self.read(max(0, top - start) + _ROOM_TO_GROW, start)
                if found := self._walk(frame, snapshot, start, pages, [] if addresses is None else addresses):
                    return found
            except struct.error:
                continue
        return None

    def _top(self, thread: ThreadState) -> tuple[int, int, int]:
        """The innermost frame, and the start and end of the chunk that holds the newest frames."""
        layout = self.layout
        state = self.read(self._state_size, thread.address)
        if len(state) < self._state_size or _WORD.unpack_from(state, layout.pthread)[0] != thread.pthread:
            return 0, 0, 0  # the thread has left Python, or its process is ending
        (frame,) = _WORD.unpack_from(state, layout.current_frame)
        if layout.cframe_frame is not None and frame:
            is_at_rest = 0 < frame - thread.address < _PAGE  # with no frames, it points into the state itself
            (frame,) = _WORD.unpack(self.read(8, frame + layout.cframe_frame))
            if not (frame or is_at_rest):
                raise struct.error("that part of the C stack has been used again")
        chunk, top = _TWO_WORDS.unpack_from(state, layout.chunk) if layout.chunk else (0, 0)
        return frame, chunk, top

    def _walk(
        self, frame: int, snapshot: bytes, start: int, pages: dict[int, bytes], addresses: list[int]
    ) -> list[RawFrame] | None:
        unpack, size, in_order = self._frame.unpack_from, self._frame.size, self._in_order
        last, has_states = len(snapshot) - size, self.layout.minor == 10
        found: list[RawFrame] = []
        addresses.clear()
        for _ in range(_DEEPEST):
            if 0 <= frame - start <= last:
                fields = unpack(snapshot, frame - start)
            elif (within := frame % _PAGE) > _PAGE - size:
                fields = unpack(self.read(size, frame))
            else:
                if (page := pages.get(frame - within)) is None:
                    page = pages[frame - within] = self.read(_PAGE, frame - within)
                fields = unpack(page, within)
            address, (frame, code, namespace, instruction, owner) = frame, in_order(fields)
            if has_states and owner:  # it is not executing, so nor is anything that it called
                found.clear()
                addresses.clear()
            elif owner < _OWNED_BY_C:  # the others only mark where C called Python
                found.append((code & ~7, namespace, instruction))  # from 3.14 the low bits are tags
                addresses.append(address)
            if not frame:
                # A generator forgets its caller when it yields.
                return None if owner == _OWNED_BY_GENERATOR else found[::-1]
        return None

    def _has_types(self, symbols: Symbols) -> bool:
        if not {"PyType_Type", "PyCode_Type", "PyUnicode_Type", "PyBytes_Type"} <= symbols.keys():
            return False
        return self.read(8, symbols["PyCode_Type"] + 8) == _WORD.pack(symbols["PyType_Type"])

    def _thread_states(self) -> list[ThreadState]:
        """Newest first."""
        states: list[ThreadState] = []
        address = int.from_bytes(self.read(8, self._address + self.layout.newest_thread), "little")
        while address and len(states) < _MOST_THREADS:
            state = self.read(self.layout.pthread + 8, address)
            if len(state) < self.layout.pthread + 8:
                break
            following, interpreter = _TWO_WORDS.unpack_from(state, layouts.NEXT_THREAD)
            if interpreter != self._address:
                break
            states.append(ThreadState(address, _WORD.unpack_from(state, self.layout.pthread)[0]))
            address = following
        return states

    def _find_tid_offset(self) -> int:
        """Python 3.10 keeps no OS thread ids, and some later versions keep the parent's after a fork; libc knows.

        Finding the main thread also proves the layout so far, and that the memory is this process's own: between
        vfork and exec, it is the parent's.
        """
        states = self._thread_states()
        for offset in _TID_IN_PTHREAD:
            if any(self._tid(state, offset) == self.inner_pid for state in reversed(states)):
                return offset
        raise NotReady

    def _tid(self, state: ThreadState, offset: int) -> int:
        return int.from_bytes(self.read(4, state.pthread + offset), "little", signed=True)

    def _word(self, address: int) -> int:
        return int(_WORD.unpack(self.read(8, address))[0])


def _tids(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def _frame_format(layout: Layout) -> "tuple[struct.Struct, itemgetter[tuple[int, ...]]]":
    """Unpacks a frame's fields in one call, and puts them in the same order whatever the version."""
    fields = {
        layout.previous: "Q",
        layout.code: "Q",
        layout.globals: "Q",
        layout.instruction: "i" if layout.minor == 10 else "Q",
        layout.owner: "B",
    }
    text = "<"
    for offset in sorted(fields):
        text += f"{offset - struct.calcsize(text)}x{fields[offset]}"
    return struct.Struct(text), itemgetter(*map(sorted(fields).index, fields))
