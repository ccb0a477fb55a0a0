"""GPU utilisation from NVML, in the launcher. It creates no CUDA context, and the job's processes never load it."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple


class Gpu(NamedTuple):
    number: int
    """NVML's, by bus. CUDA numbers the same devices fastest first."""
    uuid: str
    is_visible: bool
    """Whether it may be, by the CUDA_VISIBLE_DEVICES that the job was started with. The script may yet change that."""


class Gpus:
    """All of the machine's. There are none where NVML is absent or refuses."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.handles: dict[Gpu, ctypes.c_void_p] = {}
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
            if self._nvml.nvmlInit_v2() == 0:
                self.handles = self._find(environment)
        except (OSError, AttributeError):
            pass

    def utilisation(self) -> Iterator[tuple[int, int]]:
        """Each GPU's number, and the per cent of its last sampling period in which a kernel ran."""
        rates = (ctypes.c_uint * 2)()  # kernels, then memory
        for gpu, handle in self.handles.items():
            if self._nvml.nvmlDeviceGetUtilizationRates(handle, rates) == 0:
                yield gpu.number, rates[0]

    def _find(self, environment: Mapping[str, str]) -> dict[Gpu, ctypes.c_void_p]:
        count, handles = ctypes.c_uint(), {}
        self._nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for number in range(count.value):
            if self._nvml.nvmlDeviceGetHandleByIndex_v2(number, ctypes.byref(handle := ctypes.c_void_p())) == 0:
                handles[number] = handle
        uuids = [_text(self._nvml.nvmlDeviceGetUUID, handle) for handle in handles.values()]
        models = [_text(self._nvml.nvmlDeviceGetName, handle) for handle in handles.values()]
        visible = maybe_visible(uuids, models, environment)
        return {Gpu(n, uuid, uuid in visible): handles[n] for n, uuid in zip(handles, uuids, strict=True)}


def _text(function: Callable[..., int], handle: ctypes.c_void_p) -> str:
    function(handle, text := ctypes.create_string_buffer(96), len(text))
    return text.value.decode(errors="replace")


def maybe_visible(uuids: list[str], models: list[str], environment: Mapping[str, str]) -> set[str]:
    """Of the GPUs that may be opened, in NVML's order, those that CUDA_VISIBLE_DEVICES may mean.

    Its numbers are CUDA's. They follow the bus as NVML's do only if that is asked for, or if no GPU is the fastest.
    """
    if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return set(uuids)
    follows_the_bus = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(set(models)) == 1
    visible: set[str] = set()
    for word in map(str.strip, listed.split(",")):
        if word.isdecimal() and int(word) < len(uuids):
            visible.update([uuids[int(word)]] if follows_the_bus else uuids)
        elif len(named := [uuid for uuid in uuids if word.startswith("GPU-") and uuid.startswith(word)]) == 1:
            visible.update(named)
        else:  # CUDA stops at the first entry that is not a GPU, such as -1
            break
    return visible
