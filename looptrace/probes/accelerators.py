"""Notices a job that trains on a device. Its host runs ahead, so a wait that we see there may cost nothing."""

import sys
from collections.abc import Callable
from typing import Any

from looptrace.probes.device import probe
from looptrace.record.recorder import Recorder

_TORCH_BACKENDS = ("xpu", "mtia", "npu", "hpu", "mlu", "musa")


def _has_started_jax(_: Any) -> bool:
    """Many libraries import it and never use it. A version that we do not know is taken to be in use."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", True))


def _has_started_tensorflow(_: Any) -> bool:
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return any(":CPU:" not in name for name in getattr(context, "_context_devices", None) or ())


def _has_mps(torch: Any) -> bool:
    """There is no way to ask whether it is in use that would not start it."""
    mps = getattr(getattr(torch, "backends", None), "mps", None)
    return bool(mps and (mps.is_built() or mps.is_available()))


def _has_started(backend: str) -> Callable[[Any], bool]:
    return lambda torch: bool(getattr(vars(torch).get(backend), "is_initialized", bool)())


_SIGNS: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("jax", "JAX", _has_started_jax),
    ("torch_xla", "XLA", bool),
    ("tensorflow", "TensorFlow", _has_started_tensorflow),
    ("mlx.core", "MLX", bool),
    ("paddle", "Paddle", bool),
    ("torch", "MPS", _has_mps),
    *(("torch", backend.upper(), _has_started(backend)) for backend in _TORCH_BACKENDS),
    ("torch", "CUDA", _has_started("cuda")),
]


def note_accelerator(recorder: Recorder) -> None:
    """Call it now and then, since a job may take up its device late."""
    if "accelerator" not in recorder.shared:
        probe.attempt(_look, recorder)


def _look(recorder: Recorder) -> None:
    for module, library, is_in_use in _SIGNS:
        if (found := sys.modules.get(module)) and is_in_use(found):
            recorder.shared["accelerator"] = library
            recorder.note("accelerator", library=library)
            return
