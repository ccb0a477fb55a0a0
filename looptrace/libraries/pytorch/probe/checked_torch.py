"""What a child of `--check-data` must know of torch: its generators, its tensors, and what does not survive a fork."""

import ctypes
import hashlib
import sys
from typing import Any

from looptrace.probes.data_check import fields, overlay, randomness
from looptrace.probes.introspection import is_a


def prepare() -> None:
    torch = sys.modules["torch"]
    torch.set_num_threads(1)  # OpenMP's threads are gone, and waiting for them would hang.
    fields.CONVERTERS.append(_as_an_array)
    _take_over_randomness(torch)
    _stay_on_the_cpu(torch)
    torch.UntypedStorage._new_shared = classmethod(lambda kind, size, **_: kind(size))  # No batch is sent anywhere.
    save = torch.serialization._open_zipfile_writer_file.__init__
    torch.serialization._open_zipfile_writer_file.__init__ = lambda file, name: save(file, overlay.to_write(name))


def _as_an_array(value: Any) -> Any:
    torch = sys.modules["torch"]
    if not is_a(value, torch.Tensor):
        return value
    if value.is_nested:
        return list(value.unbind())
    if value.layout != torch.strided:
        sparse = value.to_sparse().coalesce()
        return {"shape": list(value.shape), "indices": sparse.indices(), "values": sparse.values()}
    tensor, name = value.detach().as_subclass(torch.Tensor), str(value.dtype).removeprefix("torch.")
    if tensor.is_quantized or name.startswith(("bfloat", "float8")):
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.float()
    return fields.Array(tensor.numpy(force=True), name) if "numpy" in sys.modules else {name: tensor.tolist()}


def _state_of(generator: Any) -> str:
    state = generator.get_state()
    return hashlib.blake2b(ctypes.string_at(state.data_ptr(), state.numel()), digest_size=8).hexdigest()


def _take_over_randomness(torch: Any) -> None:
    default, randint, given = torch.default_generator, torch.randint, [0]

    def seed(number: int) -> None:
        given[0] = number
        default.manual_seed(number)

    def adapt(value: Any) -> randomness.Generator | None:
        if type(value) is not torch.Generator or value is default or value.device.type != "cpu":
            return None
        return randomness.Generator(value.manual_seed, lambda: _state_of(value))

    def randint_in_proportion(*arguments: Any, **options: Any) -> Any:
        given_in_order = [*arguments, options["size"]] if "size" in options else list(arguments)
        bounds, size = given_in_order[:-1], given_in_order[-1] if given_in_order else ()
        is_usual = options.keys() <= {"size", "dtype"} and len(bounds) in (1, 2) and all(type(x) is int for x in bounds)
        low, high = (0, *bounds)[-2:] if is_usual else (0, 0)
        if not 0 < high - low < 2**32 or default.initial_seed() != given[0]:  # The program may have its own seed.
            return randint(*arguments, **options)
        drawn = low + randomness.in_proportion(torch.rand(size, dtype=torch.float64), high - low)
        return drawn.to(options.get("dtype") or torch.int64)

    randomness.GLOBAL_GENERATORS["torch"] = randomness.Generator(seed, lambda: _state_of(default))
    randomness.ADAPTERS.append(adapt)
    torch.randint = randint_in_proportion


def _stay_on_the_cpu(torch: Any) -> None:
    """CUDA cannot be used after a fork, and a batch's values are the same wherever it is sent."""
    move = torch.Tensor.to

    def on_the_cpu(target: Any) -> Any:
        return "cpu" if isinstance(target, str | torch.device) or type(target) is int else target

    def to(tensor: Any, *arguments: Any, **options: Any) -> Any:
        options |= {"device": "cpu"} if options.get("device") is not None else {}
        return move(tensor, *map(on_the_cpu, arguments), **options)

    torch.Tensor.to = to
    torch.Tensor.cuda = torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
