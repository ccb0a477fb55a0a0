"""Where each version of CPython keeps what we read, as byte offsets into its structures on 64-bit Linux.

tests/stacks/test_layouts.py checks them against the headers of each Python on the machine.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace


class Unsupported(Exception):
    """Names the Python whose stacks cannot be read."""


@dataclass(frozen=True)
class Layout:
    minor: int

    # _PyRuntimeState
    main_interpreter: int
    runtime_gil: int | None
    """From 3.12 the GIL belongs to the interpreter."""

    # PyInterpreterState
    newest_thread: int
    threads_made: int
    collecting: int
    gil_pointer: int | None

    # PyThreadState
    pthread: int
    current_frame: int
    cframe_frame: int | None
    """In 3.11 and 3.12, `current_frame` leads to a structure on the C stack, which has the frame at this offset."""
    chunk: int | None
    """From 3.11, most frames lie end to end in one chunk of memory. The pointer to its top follows this one."""

    # _PyInterpreterFrame, or PyFrameObject in 3.10
    previous: int
    code: int
    globals: int
    instruction: int
    owner: int
    """In 3.10, the frame's state."""
    locals: int
    """The frame's evaluation stack follows them."""

    # PyCodeObject
    file: int
    name: int
    first_line: int
    line_table: int
    bytecode: int
    """In 3.10 a pointer to a bytes object; later the instructions themselves."""
    local_names: int
    stack_size: int

    # Other objects
    tuple_items: int
    shared_keys: int | None
    """In a class, from 3.11: the names of the attributes that its instances keep without a dict."""

    # The sizes of PyASCIIObject and PyCompactUnicodeObject, which a string's characters follow
    ascii_header: int
    unicode_header: int

    exits: frozenset[int]
    """The opcodes that return or yield."""


NEXT_THREAD = 8
GIL_HOLDER, GIL_LOCKED, GIL_SIZE = 8, 16, 256

_3_10 = Layout(
    minor=10,
    main_interpreter=40,
    runtime_gil=352,
    newest_thread=8,
    threads_made=3448,
    collecting=816,
    gil_pointer=None,
    pthread=176,
    current_frame=24,
    cframe_frame=None,
    chunk=None,
    previous=24,
    code=32,
    globals=48,
    instruction=96,
    owner=108,
    locals=352,
    file=104,
    name=112,
    first_line=40,
    line_table=120,
    bytecode=48,
    local_names=72,
    stack_size=32,
    tuple_items=24,
    shared_keys=None,
    ascii_header=48,
    unicode_header=72,
    exits=frozenset({83, 86}),
)
_3_11 = replace(
    _3_10,
    minor=11,
    main_interpreter=48,
    runtime_gil=360,
    newest_thread=16,
    threads_made=8,
    collecting=848,
    pthread=152,
    current_frame=56,
    cframe_frame=8,
    chunk=296,
    previous=48,
    globals=8,
    instruction=56,
    owner=69,
    locals=72,
    file=112,
    name=128,
    first_line=72,
    line_table=136,
    bytecode=184,
    local_names=96,
    stack_size=68,
    shared_keys=872,
    exits=frozenset({75, 83, 86}),
)
_3_12 = replace(
    _3_11,
    minor=12,
    runtime_gil=None,
    newest_thread=72,
    threads_made=64,
    collecting=312,
    gil_pointer=384,
    pthread=136,
    cframe_frame=0,
    chunk=232,
    previous=8,
    code=0,
    globals=24,
    owner=70,
    first_line=68,
    bytecode=192,
    stack_size=64,
    shared_keys=880,
    ascii_header=40,
    unicode_header=56,
    exits=frozenset({75, 83, 121, 150}),
)
_FIXED = {10: _3_10, 11: _3_11, 12: _3_12}

# From 3.13 _PyRuntime begins with _Py_DebugOffsets, which gives the offsets. This is where in it, in 3.13 and 3.14.
_COOKIE, _FREE_THREADED, _DEBUG_OFFSETS_SIZE = b"xdebugpy", 16, 664
_PUBLISHED_AT = {
    "interpreters": (40, 40),
    "gc": (80, 88),
    "gc_collecting": (576, 656),
    "newest_thread": (72, 72),
    "gil_pointer": (112, 120),
    "current_frame": (184, 208),
    "pthread": (192, 216),
    "chunk": (208, 232),
    "previous": (232, 256),
    "code": (240, 264),
    "instruction": (248, 272),
    "locals": (256, 280),
    "owner": (264, 288),
    "file": (280, 320),
    "name": (296, 336),
    "line_table": (304, 344),
    "first_line": (312, 352),
    "local_names": (328, 368),
    "bytecode": (344, 384),
    "ascii_header": (560, 640),
}
_EXITS = {13: frozenset({35, 36, 103, 118}), 14: frozenset({34, 35, 120})}


def find_layout(symbols: dict[str, int], read: Callable[[int, int], bytes]) -> Layout:
    """`read` takes a size and an address. Raises struct.error if the process cannot be read just now."""
    if "Py_Version" in symbols:  # new in 3.11, as Py_NewRef was in 3.10
        minor, major = struct.unpack("<2xBB", read(4, symbols["Py_Version"]))
    elif "Py_NewRef" in symbols:
        minor, major = 10, 3
    else:
        raise Unsupported("a Python older than 3.10")
    if major != 3 or not (minor in _FIXED or minor in _EXITS):
        raise Unsupported(f"Python {major}.{minor}")
    return _FIXED.get(minor) or _published(minor, read(_DEBUG_OFFSETS_SIZE, symbols["_PyRuntime"]))


def _published(minor: int, table: bytes) -> Layout:
    def word(at: int) -> int:
        return int(struct.unpack_from("<Q", table, at)[0])

    if word(_FREE_THREADED):
        raise Unsupported(f"free-threaded Python 3.{minor}")
    if not table.startswith(_COOKIE):
        raise struct.error("the runtime is not yet initialised")
    offsets = {name: word(places[minor - 13]) for name, places in _PUBLISHED_AT.items()}
    if max(offsets.values()) > 1 << 20:
        raise Unsupported(f"this build of Python 3.{minor}")
    return replace(
        _3_12,
        minor=minor,
        main_interpreter=offsets.pop("interpreters") + 8,
        collecting=offsets.pop("gc") + offsets.pop("gc_collecting"),
        threads_made=offsets["newest_thread"] - 8,
        cframe_frame=None,
        tuple_items=24 if minor == 13 else 32,
        exits=_EXITS[minor],
        **offsets,
    )
