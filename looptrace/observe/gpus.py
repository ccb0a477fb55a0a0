"""GPU utilisation from NVML, in the launcher. It creates no CUDA context, and the job's processes never load it."""

import ctypes
from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Gpu(NamedTuple):
    number: int
    """NVML's, by bus. CUDA numbers the same devices fastest first."""
    uuid: str
    is_visible: bool
    """By the CUDA_VISIBLE_DEVICES that the job was started with, which the script may yet change."""


class Gpus:
    """All of the machine's. There are none where NVML is absent or refuses."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._visible = environment.get("CUDA_VISIBLE_DEVICES")
        self.handles: dict[Gpu, ctypes.c_void_p] = {}
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
            if self._nvml.nvmlInit_v2() == 0:
                self.handles = dict(self._find())
        except (OSError, AttributeError):
            pass

    def utilisation(self) -> Iterator[tuple[int, int]]:
        """Each GPU's number, and the per cent of its last sampling period in which a kernel ran."""
        rates = (ctypes.c_uint * 2)()  # kernels, then memory
        for gpu, handle in self.handles.items():
            if self._nvml.nvmlDeviceGetUtilizationRates(handle, rates) == 0:
                yield gpu.number, rates[0]

    def _find(self) -> Iterator[tuple[Gpu, ctypes.c_void_p]]:
        count = ctypes.c_uint()
        self._nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for number in range(count.value):
            handle, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
            if self._nvml.nvmlDeviceGetHandleByIndex_v2(number, ctypes.byref(handle)) == 0:
                self._nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid))
                yield Gpu(number, uuid.value.decode(), _is_visible(number, uuid.value.decode(), self._visible)), handle


def _is_visible(number: int, uuid: str, visible: str | None) -> bool:
    words = map(str.strip, (str(number) if visible is None else visible).split(","))
    return any(word == str(number) or (word.startswith("GPU-") and uuid.startswith(word)) for word in words)
