"""Puts the stand-in in place of torch's C++ bindings to CUDA, so that all of torch's own Python runs above it.

Call `install` before torch is imported. Tensors stay on the CPU.
"""

import os
import sys
import types

import stand_in
from stand_in import IN_USE, UUIDS

_CUDA = 1  # among torch's types of device


def stream_type(gpu):
    class StreamBase:
        def __new__(cls, priority=0, stream_id=None, device_index=IN_USE, device_type=_CUDA, stream_ptr=None):
            self = super().__new__(cls)
            if stream_ptr:
                self.real = gpu.external_stream(stream_ptr)
            else:
                self.real = gpu.draw_stream(priority) if stream_id is None else gpu.streams[stream_id]
            self.stream_id, self.cuda_stream = self.real.id, self.real.handle
            self.device_index, self.device_type = device_index, device_type
            return self

        @property
        def device(self):
            return sys.modules["torch"].device("cuda", self.device_index)

        def query(self):
            return self.real.query()

        def synchronize(self):
            self.real.synchronize()

        def __eq__(self, other):
            return self.real is other.real

        def __enter__(self):
            self._outer, gpu.current = gpu.current, self.real
            return self

        def __exit__(self, *_):
            gpu.current = self._outer

    return StreamBase


def event_type(gpu):
    class EventBase:
        def __new__(cls, **_):
            self = super().__new__(cls)
            self.real = stand_in.Event(gpu)
            return self

        def record(self, stream):
            if stream.device_index != IN_USE:
                gpu.faults.append(f"an event was recorded on GPU {stream.device_index}")
            self.real.record(stream.real)

        def wait(self, stream):
            self.real.hold(stream.real)

        def query(self):
            return self.real.query()

        def elapsed_time(self, later):
            return self.real.elapsed_time(later.real)

        def synchronize(self):
            gpu.faults.append("an event was synchronised")

    return EventBase


def graph_type(gpu):
    class GraphBase:
        _has_graph_exec = True

        def __new__(cls, *_):
            self = super().__new__(cls)
            self.real = stand_in.Graph(gpu)
            return self

        def __init__(self, *_, **__):
            pass

        def capture_begin(self, *_, **__):
            self.real.begin()

        def capture_end(self):
            self.real.end()

        capture_end_pre = capture_end

        def replay(self):
            self.real.replay()

        def reset(self):
            pass

        capture_end_post = instantiate = reset

    return GraphBase


def bindings(gpu):
    """By their names in torch._C."""
    stream_base, graph_base = stream_type(gpu), graph_type(gpu)

    def memory_stats(index):
        if gpu.allocator == "pluggable":
            raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")
        return {"allocated_bytes": {"all": {"current": gpu.memory.get(index, 0)}}}

    def described(stream, index):
        return stream.id, index, _CUDA

    def nothing(*_):
        pass

    return {
        "_CudaStreamBase": stream_base,
        "_CudaEventBase": event_type(gpu),
        "_CUDAGraph": graph_base,
        "_acceleratorGraph": graph_base,
        "_cuda_getDeviceCount": lambda: len(UUIDS),
        "_cuda_getDevice": lambda: 0,
        "_cuda_exchangeDevice": lambda index: 0,
        "_cuda_maybeExchangeDevice": lambda index: 0,
        "_cuda_setDevice": nothing,
        "_cuda_isInBadFork": lambda: bool(gpu.contexts) and os.getpid() != gpu.pid,
        "_cuda_hasPrimaryContext": lambda index: index in gpu.contexts,
        "_cuda_getAllocatorBackend": lambda: gpu.allocator,
        "_cuda_memoryStats": memory_stats,
        "_cuda_getCurrentStream": lambda index: described(gpu.current if index == IN_USE else gpu.default, index),
        "_cuda_getDefaultStream": lambda index: described(gpu.default, index),
        "_cuda_getCurrentRawStream": lambda index: gpu.current.handle if index == IN_USE else 0,
        "_cuda_setStream": lambda stream_id, device_index, device_type: (
            setattr(gpu, "current", gpu.streams[stream_id]) if device_index == IN_USE else None
        ),
        "_cuda_isCurrentStreamCapturing": lambda: gpu.current.graph is not None,
        "_cuda_synchronize": gpu.synchronize,
        "_accelerator_getStream": lambda index: sys.modules["torch"].Stream(0, index, _CUDA),  # for torch.compile
        "_accelerator_setStream": lambda stream: setattr(gpu, "current", stream.real),
        "_accelerator_synchronizeDevice": lambda index: gpu.synchronize(),
        "_accelerator_getDeviceIndex": lambda: 0,
        **dict.fromkeys(("_cuda_emptyCache", "_host_emptyCache", "_accelerator_setDeviceIndex"), nothing),
        **dict.fromkeys(("_accelerator_emptyCache", "_accelerator_emptyHostCache"), nothing),
    }


class _OnceTheBindingsAreLoaded:
    """torch's classes derive from those in torch._C, so these are replaced before the next module is imported."""

    def __init__(self, gpu):
        self._gpu = gpu

    def find_spec(self, name, path=None, target=None):
        if name.startswith(("torch.cuda", "torch.accelerator")):
            sys.meta_path.remove(self)
            vars(sys.modules["torch._C"]).update(bindings(self._gpu))


def install(gpu):
    sys.meta_path.insert(0, _OnceTheBindingsAreLoaded(gpu))
    import torch

    state = torch.zeros(16, dtype=torch.uint8)
    torch.cuda._lazy_init = lambda: setattr(torch.cuda, "_initialized", True)
    torch.cuda.device_count = lambda: len(UUIDS)
    torch.cuda.get_device_properties = lambda index=0: types.SimpleNamespace(
        uuid=UUIDS[index or 0], name="a stand-in", major=9, minor=0
    )
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = lambda *_: state, lambda *_: None
    torch.cuda.manual_seed_all = lambda seed: None
    torch.Tensor.pin_memory = lambda tensor, *_: tensor.clone()


def start(gpu):
    """What the job's first tensor on the GPU does."""
    sys.modules["torch"].cuda._lazy_init()
    gpu.start()


def without_torch(gpu):
    """The part of torch that looptrace's clock calls, for tests that have no need of the rest."""
    native = types.SimpleNamespace(**bindings(gpu))

    def stream_by(describe):
        return lambda index: native._CudaStreamBase(stream_id=describe(index)[0], device_index=index)

    cuda = types.SimpleNamespace(
        Event=native._CudaEventBase,
        Stream=lambda index, priority: native._CudaStreamBase(priority),
        current_stream=stream_by(native._cuda_getCurrentStream),
        default_stream=stream_by(native._cuda_getDefaultStream),
        current_device=native._cuda_getDevice,
        device_count=native._cuda_getDeviceCount,
        is_initialized=lambda: bool(gpu.contexts),
        get_allocator_backend=native._cuda_getAllocatorBackend,
        memory_allocated=lambda index: native._cuda_memoryStats(index)["allocated_bytes"]["all"]["current"],
        get_device_properties=lambda index: types.SimpleNamespace(uuid=UUIDS[index]),
    )
    return types.SimpleNamespace(_C=native, cuda=cuda)
