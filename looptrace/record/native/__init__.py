"""An optional twin of `EventWriter` in C++, which the package builds when it is installed."""

import ctypes
import sysconfig
from collections.abc import Callable

from looptrace.record.event_writer import EventWriter
from looptrace.record.keys import encode_keys
from looptrace.record.writer import Segment, Writer

_twin: Callable[..., EventWriter] | None = None
if not sysconfig.get_config_var("Py_GIL_DISABLED"):  # it relies on the GIL
    try:
        from looptrace.record.native._event_writer import EventWriter as _twin  # type: ignore[import-not-found,no-redef]
    except ImportError:
        _twin = None


def native_event_writer(writer: Writer, introduce: Callable[[int], None]) -> EventWriter | None:
    return None if _twin is None else _twin(writer.segments, writer.make_room, _locate, introduce, encode_keys)


def _locate(segment: Segment) -> tuple[int, int, int]:
    """The stable ABI of Python 3.10 has no way to ask for a buffer's address."""
    address = ctypes.addressof((ctypes.c_char * 0).from_buffer(segment.buffer))
    return address, segment.limit, segment.file_offset
