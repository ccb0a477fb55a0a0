"""Optional twins in C++ of `EventWriter` and of timing.py's wrapper, which the package builds when it is installed."""

import ctypes
import sysconfig
from collections.abc import Callable
from typing import Any

from looptrace.record.event_writer import EventWriter
from looptrace.record.keys import encode_keys
from looptrace.record.writer import Segment, Writer

_NO_BYTES = ctypes.c_char * 0

extension: Any = None
if not sysconfig.get_config_var("Py_GIL_DISABLED"):  # it relies on the GIL
    try:
        from looptrace.record.native import _recorder as extension  # type: ignore[attr-defined,no-redef]
    except ImportError:
        extension = None


def native_event_writer(writer: Writer, introduce: Callable[[int], None], flags: memoryview) -> EventWriter:
    events: EventWriter = extension.EventWriter(
        writer.segments, writer.make_room, _locate, introduce, encode_keys, flags, _address_of(flags)
    )
    return events


def _locate(segment: Segment) -> tuple[int, int, int]:
    return _address_of(segment.buffer), segment.limit, segment.file_offset


def _address_of(buffer: Any) -> int:
    """The stable ABI of Python 3.10 has no way to ask for it."""
    return ctypes.addressof(_NO_BYTES.from_buffer(buffer))
