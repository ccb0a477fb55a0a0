"""The line of Python that a thread of a running job is on."""

import os
import re
from bisect import bisect_left
from itertools import islice

from looptrace import format as fmt
from looptrace import plugins
from looptrace.format import Stream
from looptrace.installs import library_folder, working_directory
from looptrace.observe.live.tail import Tail
from looptrace.observe.stacks.code import Function
from looptrace.observe.stacks.tree import Frame
from looptrace.packages import OWN_FILE, package_of

_MOST_STACKS = 2000  # how far back to look
_DEEPEST = 100  # frames


def without_looptrace(stack: list[Frame]) -> list[Frame]:
    return [frame for frame in stack if not re.search(OWN_FILE, frame.function.file)]


def as_a_traceback(frames: list[Frame]) -> tuple[str, ...]:
    """Innermost first."""
    return tuple(f'File "{file}", line {line} in {name}' for (file, name, _), line in frames[: -_DEEPEST - 1 : -1])


def leading_line(stack: list[Frame]) -> str:
    """The user's innermost line, or else the innermost of all. A forked worker's inherited frames do not count."""
    if not (choice := users_frames(stack)):
        return ""
    (file, name, _), line = choice[-1]
    return f"{os.path.basename(file)}:{line} in {name}"


def users_frames(stack: list[Frame]) -> list[Frame]:
    """From the loader's call inwards. If there are none, the innermost frame of all."""
    stack = without_looptrace(stack)
    called = [depth for depth, frame in enumerate(stack) if _calls_the_users_code(frame.function)]
    files = [frame.function.file for frame in stack if not package_of(frame.function.file)]
    own = {file for file in files if not library_folder(file, [*working_directory(), files[0]])}
    stack = stack[max(called, default=0) :]
    return [frame for frame in stack if frame.function.file in own] or stack[-1:]


def _calls_the_users_code(function: Function) -> bool:
    name = function.name.rpartition(".")[2]
    return any(
        name in library.entry_functions and re.search(library.loader_files, function.file)
        for library in plugins.installed()
        if library.loader_files
    )


def recorded_stacks(tail: Tail) -> dict[int, tuple[int, list[Frame]]]:
    """By thread id, the time and frames of the newest stack in a launcher's file."""
    nodes = tail.slots(Stream.FRAMES, fmt.FRAME.size)

    def frames(node: int) -> list[Frame]:
        found = []
        while node and (offset := _nth(nodes, node - 1)):
            parent, function, line, _ = fmt.FRAME.unpack(tail.read(offset, fmt.FRAME.size))
            if parent >= node or not (note := tail.functions.get(function)):
                return []
            found.append(Frame(Function(note["file"], note["name"], note["first_line"]), line))
            node = parent
        return [] if node else found[::-1]

    def stack(offset: int) -> tuple[int, ...]:
        return fmt.STACK.unpack(tail.read(offset, fmt.STACK.size))

    newest: dict[int, tuple[int, list[Frame]]] = {}
    filled = (
        reversed(slots[: bisect_left(slots, True, key=lambda offset: stack(offset)[-1] == 0)])
        for slots in reversed(tail.slots(Stream.STACKS, fmt.STACK.size))
    )
    for time, _, _, tid, node, *_ in map(stack, islice((at for slots in filled for at in slots), _MOST_STACKS)):
        if tid not in newest:
            newest[tid] = time, frames(node)
    return newest


def _nth(segments: list[range], index: int) -> int | None:
    for slots in segments:
        if index < len(slots):
            return slots[index]
        index -= len(slots)
    return None
