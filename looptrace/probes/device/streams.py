"""The CUDA streams on which a loop's work may be queued.

The one that is current during a wait need not be among those that train. A prefetcher calls `next()` under the stream
that it copies on, as torchrec's does, and a step may run under a stream of its own.
"""

from typing import Any

_RECENT_WAITS = 0xFFFF  # a bit for each
# The ids of torch's own streams are small. An external stream's id is its address.
_POOLED_IDS = range(1 << 16)


class Streams:
    """For one thread and one GPU."""

    def __init__(self, torch: Any, index: int) -> None:
        self._cuda, self._index = torch.cuda, index
        self._current_handle = torch._C._cuda_getCurrentRawStream  # a tenth of the cost of current_stream()
        self._default = torch.cuda.default_stream(index)
        self._pooled: dict[int, Any] = {0: self._default}
        self._uses: dict[int, int] = {}  # by handle, a bit for each recent wait before which it was made current

    def note_switch(self) -> None:
        """The thread has made a stream current. This makes no CUDA call."""
        if (handle := self._current_handle(self._index)) and self._current() is self._pooled.get(handle):
            self._uses[handle] = self._uses.get(handle, 0) | 1

    def at_work(self) -> list[Any]:
        """Those that have work queued as a wait begins, or else the current one.

        A stream that was used only once lately does not train. It may be copying a checkpoint for many steps to come.
        """
        current = self._current()
        if current is self._default and not self._uses:
            return [current]
        regular = [self._pooled[handle] for handle, uses in self._uses.items() if uses.bit_count() > 1]
        self._uses = {handle: older for handle, uses in self._uses.items() if (older := uses << 1 & _RECENT_WAITS)}
        streams = {id(stream): stream for stream in (current, self._default, *regular)}
        return [stream for stream in streams.values() if not stream.query()] or [current]

    def _current(self) -> Any:
        """torch never destroys a stream from its pools. Any other may be, so it is not kept."""
        if (stream := self._pooled.get(handle := self._current_handle(self._index))) is None:
            stream = self._cuda.current_stream(self._index)
            if stream.stream_id in _POOLED_IDS:
                self._pooled[handle] = stream
        return stream
