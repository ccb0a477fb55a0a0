"""GPU utilisation from NVML, in the launcher. It creates no CUDA context, and the job's processes never load it."""

import ctypes
import os
from collections.abc import Iterator


class Gpus:
    """The GPUs that the job may use. There are none where NVML is absent or refuses."""

    def __init__(self) -> None:
        self._handles: dict[int, ctypes.c_void_p] = {}
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
            if self._nvml.nvmlInit_v2() == 0:
                self._handles = dict(self._visible())
        except (OSError, AttributeError):
            pass

    def utilisation(self) -> Iterator[tuple[int, int]]:
        """Each GPU's NVML index, and the per cent of its last sampling period in which a kernel ran."""
        rates = (ctypes.c_uint * 2)()  # kernels, then memory
        for index, handle in self._handles.items():
            if self._nvml.nvmlDeviceGetUtilizationRates(handle, rates) == 0:
                yield index, rates[0]

    def _visible(self) -> Iterator[tuple[int, ctypes.c_void_p]]:
        allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
        count = ctypes.c_uint()
        self._nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for index in range(count.value):
            handle, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
            if self._nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)) == 0:
                self._nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid))
                if allowed is None or any(
                    _names(word.strip(), index, uuid.value.decode()) for word in allowed.split(",")
                ):
                    yield index, handle


def _names(word: str, index: int, uuid: str) -> bool:
    return word == str(index) or (word.startswith("GPU-") and uuid.startswith(word))
