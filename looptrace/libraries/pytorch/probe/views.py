"""How much of what a worker sends its tensors show. A view is sent with the whole of its storage."""

import sys
import threading
from typing import Any

from looptrace.record.probe import Probe
from looptrace.record.recorder import Recorder
from looptrace.record.timing import Arguments, Call, timed

probe = Probe("the tensors that workers send")

# The first may move a tensor of the dataset's to shared memory, once and for all.
_BATCHES_MEASURED = 2


class ViewMeter:
    """The timing of the pickling of tensors, for a worker's first batches only."""

    def __init__(self, reducers: dict[type, Any]) -> None:
        self._reducers, self._kind = reducers, sys.modules["torch"].Tensor
        self._batches_left = _BATCHES_MEASURED
        self._reducer: Any = None

    def begin_batch(self) -> bool:
        """Whether it will measure this one."""
        if self._batches_left and self._kind in self._reducers:
            self._batches_left -= 1
            self._thread, self._elements, self._shown = threading.get_ident(), 0, 0
            self._hidden: dict[int, int] = {}  # by storage
            self._reducer = self._reducers[self._kind]
            self._reducers[self._kind] = timed(probe, self._reducer, self)
        return self._reducer is not None

    def end_batch(self, recorder: Recorder) -> None:
        if self._reducer:
            self._reducers[self._kind], self._reducer = self._reducer, None
            hidden = sum(max(0, size) for size in self._hidden.values())
            recorder.note("tensors", elements=self._elements, shown=self._shown, hidden=hidden)

    def begin(self, recorder: Recorder, arguments: Arguments) -> None:
        (tensor,) = arguments
        is_plain = str(tensor.layout) == "torch.strided" and tensor.device.type == "cpu" and not tensor.is_nested
        if is_plain and threading.get_ident() == self._thread:
            storage, size = tensor.untyped_storage(), tensor.numel() * tensor.element_size()
            copied = 0 if storage.is_shared() else storage.nbytes()
            self._hidden[storage._cdata] = self._hidden.get(storage._cdata, copied) - size
            self._elements, self._shown = self._elements + tensor.numel(), self._shown + size

    def end(self, call: Call, reduced: object, error: BaseException | None) -> None:
        """`begin` never asks for this."""
