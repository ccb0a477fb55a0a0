"""Turns one process's raw frames into stacks of the job's call tree."""

from collections.abc import Sequence
from typing import NamedTuple

from looptrace.stacks.code import Code
from looptrace.stacks.interpreter import Interpreter, RawFrame, ThreadState
from looptrace.stacks.tree import READINGS_TO_BELIEVE, ROOT, Call, CallTree, Frame

_ATTEMPTS = 3
_READS_BEFORE_FORGETTING = 2000  # even a module's code can be freed, as when it is reloaded
_INIT_SHIM = "__init__"  # from 3.13, the "file" of a frame that Python puts beneath a constructor


class Unwound(NamedTuple):
    stack: int
    """ROOT if it changed too fast to be read."""
    doubted: Sequence[Frame] = ()
    """The frames seen above it, whose calls are not yet believed."""


class _Decoded(NamedTuple):
    depth: int
    code: Code
    frame: Frame


class Unwinder:
    def __init__(self, interpreter: Interpreter, tree: CallTree) -> None:
        self._interpreter = interpreter
        self._codes = interpreter.codes
        self._tree = tree
        # The globals in a raw frame tell one module's code from another's that later gets the same address.
        self._known: dict[tuple[int, RawFrame], int] = {}
        self._reads = 0

    def unwind(self, thread: ThreadState) -> Unwound | None:
        """None if the thread is running no Python."""
        self._reads += 1
        if self._reads % _READS_BEFORE_FORGETTING == 0:
            self._known.clear()
        for _ in range(_ATTEMPTS):
            raw = self._interpreter.frames(thread)
            if raw == []:
                return None
            if raw and (unwound := self._place(thread, raw)).stack != ROOT:
                return unwound
        return Unwound(ROOT)

    def _place(self, thread: ThreadState, raw: list[RawFrame]) -> Unwound:
        known, node = self._known, ROOT
        for depth, frame in enumerate(raw):
            if (child := known.get((node, frame))) is None:
                return self._place_new(thread, raw, depth, node)
            node = child
        return Unwound(node)

    def _place_new(self, thread: ThreadState, raw: list[RawFrame], depth: int, node: int) -> Unwound:
        again = self._interpreter.frames(thread)  # at once, while a short call may still be running
        tree = self._tree
        while depth < len(raw) and (decoded := self._decode(raw, depth, depth + 1)):
            # Known calls first. Past code that is never cached, the rest of the stack may be.
            if not (path := tree.descend(node, [decoded[0].frame])):
                break
            node, depth = self._remember(node, raw, decoded[0], path[0]), depth + 1
            while depth < len(raw) and (child := self._known.get((node, raw[depth]))):
                node, depth = child, depth + 1
        decoded = self._decode(raw, depth, len(raw))
        frames = [each.frame for each in decoded]
        if not tree.is_full:
            calls = zip([tree.frame(node), *frames], decoded, strict=False)
            self._test(thread, raw, again, {(caller, each.frame.function): each for caller, each in calls})
        path = tree.descend(node, frames)
        for each, child in zip(decoded, path, strict=False):
            node = self._remember(node, raw, each, child)
        return Unwound(node, frames[len(path) :])

    def _decode(self, raw: list[RawFrame], start: int, stop: int) -> list[_Decoded]:
        """Ends at the first frame that cannot be running."""
        decoded = []
        for depth in range(start, stop):
            address, namespace, instruction = raw[depth]
            if not (code := self._codes.code(address, namespace)):
                break
            if code.function.file == _INIT_SHIM:
                continue
            if not (line := self._line(code, instruction)):
                break
            decoded.append(_Decoded(depth, code, Frame(code.function, line)))
        return decoded

    def _line(self, code: Code, instruction: int) -> int | None:
        offset = self._codes.offset(code, instruction)
        line = code.lines.line_at(offset)
        return line if line and line > 0 and not self._codes.is_exit(code, offset) else None

    def _test(
        self, thread: ThreadState, raw: list[RawFrame], again: list[RawFrame] | None, calls: dict[Call, _Decoded]
    ) -> None:
        """Read the stack again for as long as any doubted call holds."""
        tree = self._tree
        doubted = {call: each for call, each in calls.items() if not tree.believes(call)}
        for reading in range(READINGS_TO_BELIEVE):
            if reading:
                again = self._interpreter.frames(thread)
            for call, each in list(doubted.items()):
                if again and self._holds(raw, again, each):
                    tree.confirm(call)
                    if not tree.believes(call):
                        continue
                elif reading == 0:  # later, even a real call has had time to return
                    tree.doubt(call)
                del doubted[call]
            if not doubted:
                return

    def _holds(self, raw: list[RawFrame], again: list[RawFrame], callee: _Decoded) -> bool:
        depth = callee.depth
        if depth >= len(again) or again[depth][:2] != raw[depth][:2] or again[:depth][-2:] != raw[:depth][-2:]:
            return False
        return again[depth] == raw[depth] or bool(self._line(callee.code, again[depth][2]))

    def _remember(self, parent: int, raw: list[RawFrame], decoded: _Decoded, node: int) -> int:
        caller = self._tree.frame(parent)
        # A file that is run with `exec` can share its globals with the next, unlike one that is imported.
        is_executed = decoded.code.function.name == "<module>" and caller and "<frozen" not in caller.function.file
        if decoded.code.is_lasting and not is_executed:
            self._known[parent, raw[decoded.depth]] = node
        return node
