"""Turns one process's raw frames into stacks of the job's call tree."""

from collections.abc import Sequence

from looptrace.observe.stacks.interpreter import Interpreter, RawFrame, ThreadState
from looptrace.observe.stacks.tree import READINGS_TO_BELIEVE, ROOT, Call, CallTree, Frame

# The stack, which is ROOT if it changed too fast to be read, and the frames seen above it whose calls are in doubt.
Unwound = tuple[int, Sequence[Frame]]

_ATTEMPTS = _READINGS_TO_CATCH = 3
_READS_BEFORE_FORGETTING = 5000  # even a module's code can be freed, as when it is reloaded
_INIT_SHIM = "__init__"  # from 3.13, the "file" of a frame that Python puts beneath a constructor


class Unwinder:
    def __init__(self, interpreter: Interpreter, tree: CallTree) -> None:
        self._read_frames = interpreter.frames
        self._codes = interpreter.codes
        self._tree = tree
        # The globals in a raw frame tell one module's code from another's that later gets the same address.
        self._frames: dict[RawFrame, Frame] = {}
        self._nodes: dict[tuple[int, RawFrame], int] = {}
        self._reads = 0

    def unwind(self, thread: ThreadState) -> Unwound | None:
        """None if the thread is running no Python."""
        return self.interpret(thread, self._read_frames(thread))

    def interpret(self, thread: ThreadState, raw: list[RawFrame] | None) -> Unwound | None:
        """Frames that have just been read. If they make no stack, they are read again."""
        self._reads += 1
        if self._reads % _READS_BEFORE_FORGETTING == 0:
            self._frames.clear()
            self._nodes.clear()
        nodes = self._nodes
        for attempt in range(_ATTEMPTS):
            if (raw := self._read_frames(thread) if attempt else raw) is None:
                continue
            node = ROOT
            for depth, frame in enumerate(raw):
                if (child := nodes.get((node, frame))) is None:
                    if (unwound := self._place(thread, raw, depth, node))[0] != ROOT:
                        return unwound
                    break
                node = child
            else:
                return (node, ()) if raw else None
        return ROOT, ()

    def _place(self, thread: ThreadState, raw: list[RawFrame], start: int, node: int) -> Unwound:
        """From `start` on, these frames have not been seen beneath `node`."""
        tree = self._tree
        depths, frames = self._decode(raw, start)
        path = tree.descend(node, frames)
        if len(path) < len(frames) and not tree.is_full:
            calls = zip([tree.frame(node), *frames], (frame.function for frame in frames), strict=False)
            self._test(thread, raw, {call: at for call, at in zip(calls, depths, strict=True) if tree.doubts(call)})
            path = tree.descend(node, frames)
        for depth, child in zip(depths, path, strict=False):
            if raw[depth] in self._frames:
                self._nodes[node, raw[depth]] = child
            node = child
        return node, frames[len(path) :]

    def _decode(self, raw: list[RawFrame], start: int) -> tuple[list[int], list[Frame]]:
        """Depths and frames, outermost first, of those beneath any that cannot be running."""
        depths: list[int] = []
        frames: list[Frame] = []
        for depth in reversed(range(start, len(raw))):
            frame = self._frames.get(raw[depth]) or self._frame(raw, depth, is_innermost=not frames)
            if frame is None:
                depths, frames = [], []
            elif frame.function.file != _INIT_SHIM:
                depths.append(depth)
                frames.append(frame)
        return depths[::-1], frames[::-1]

    def _frame(self, raw: list[RawFrame], depth: int, is_innermost: bool) -> Frame | None:
        address, namespace, instruction = raw[depth]
        if not (code := self._codes.code(address, namespace)):
            return None
        function = code.function
        if function.file == _INIT_SHIM:
            return Frame(function, 0)
        offset = self._codes.offset(code, instruction)
        line = code.lines.line_at(offset)
        # Only the innermost: a caller may rest on a word of its inline cache, which can look like any opcode.
        if not line or line < 0 or (is_innermost and self._codes.is_exit(code, offset)):
            return None
        frame = Frame(function, line)
        # A file that is run with `exec` can share its globals with the next, unlike one that is imported.
        if code.is_lasting and (function.name != "<module>" or depth == 0 or self._is_importing(raw[depth - 1])):
            self._frames[raw[depth]] = frame
        return frame

    def _is_importing(self, raw: RawFrame) -> bool:
        return raw in self._frames and self._frames[raw].function.file.startswith("<frozen")

    def _test(self, thread: ThreadState, raw: list[RawFrame], doubted: dict[Call, int]) -> None:
        """Catch each doubted call again, and count the readings that it then holds for. Each has its callee's depth."""
        held: dict[Call, int] = {}
        readings = 0
        while doubted:
            again, readings = self._read_frames(thread) or [], readings + 1
            is_same = again == raw
            for call, depth in list(doubted.items()):
                if is_same or self._holds(raw, again, depth):
                    held[call] = held.get(call, -1) + 1
                    if held[call] == READINGS_TO_BELIEVE:
                        del doubted[call]
                elif call in held or readings >= _READINGS_TO_CATCH:
                    del doubted[call]
        for call, count in held.items():
            self._tree.count_readings(call, count)

    def _holds(self, raw: list[RawFrame], again: list[RawFrame], depth: int) -> bool:
        callers = slice(max(0, depth - 2), depth)  # two, as one may be a shim
        if depth >= len(again) or again[depth][:2] != raw[depth][:2] or again[callers] != raw[callers]:
            return False
        callee = again[depth]
        return (
            callee == raw[depth] or callee in self._frames or self._frame(again, depth, is_innermost=True) is not None
        )
