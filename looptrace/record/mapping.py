"""Maps a file without keeping a descriptor, whose number the program might close and then use for its own."""

import errno
import mmap
import os
import sys

if sys.version_info < (3, 13):
    import ctypes

    _MAP_FIXED, _MAP_FAILED = 0x10, ctypes.c_void_p(-1).value
    _map = ctypes.CDLL(None, use_errno=True)["mmap"]
    _map.restype = ctypes.c_void_p
    _map.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long


def map_file(descriptor: int, length: int, offset: int = 0) -> mmap.mmap:
    if sys.version_info >= (3, 13):
        return mmap.mmap(descriptor, length, offset=offset, trackfd=False)
    if os.fstat(descriptor).st_size < offset + length:
        raise OSError(errno.EINVAL, "the file is shorter than its map")
    # An anonymous map has no descriptor, and will unmap whatever has since taken its place.
    buffer = mmap.mmap(-1, length)
    address, access = ctypes.addressof(ctypes.c_char.from_buffer(buffer)), mmap.PROT_READ | mmap.PROT_WRITE
    if _map(address, length, access, mmap.MAP_SHARED | _MAP_FIXED, descriptor, offset) == _MAP_FAILED:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return buffer
