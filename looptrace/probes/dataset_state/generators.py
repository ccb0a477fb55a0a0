"""Where a random generator stands, and which sequence it is on. Nothing is drawn from the user's."""

import ctypes
import random
import sys
import zlib
from typing import Any

from looptrace.probes.dataset_state.fingerprint import digest
from looptrace.probes.introspection import class_names, is_a

_TWISTER_WORDS = 624
_MOST_TWISTS = 200


def global_generators() -> dict[str, Any]:
    numpy, torch = sys.modules.get("numpy.random.mtrand"), sys.modules.get("torch")
    return {
        "random": getattr(random, "_inst", None),
        "numpy.random": getattr(numpy, "_rand", None),
        "torch's global generator": getattr(torch, "default_generator", None),
    }


class GeneratorReader:
    def __init__(self) -> None:
        self._first_blocks: dict[str, tuple[int, ...]] = {}
        self._sequences: dict[str, str] = {}

    def read(self, path: str, value: Any) -> tuple[str, str] | None:
        """Hashes of (state, sequence), or None if `value` is no generator."""
        if is_a(value, random.Random) and not is_a(value, random.SystemRandom):
            *block, position = random.Random.getstate(value)[1]
            return self._twister(path, tuple(block), position)
        kinds = class_names(value)
        if ("torch", "Generator") in kinds and value.device.type == "cpu":
            state = value.get_state()  # read as bytes: a tensor method would show up in the user's own profile
            return digest(zlib.crc32(ctypes.string_at(state.data_ptr(), state.numel()))), digest(value.initial_seed())
        if ("numpy", "Generator") in kinds:
            return self._numpy(path, value.bit_generator.state)
        if ("numpy", "RandomState") in kinds:
            return self._numpy(path, sys.modules["numpy.random"].RandomState.get_state(value, legacy=False))
        return None

    def _numpy(self, path: str, whole: dict[str, Any]) -> tuple[str, str]:
        state = {name: part.tolist() if hasattr(part, "tolist") else part for name, part in whole["state"].items()}
        if whole["bit_generator"] == "MT19937":
            return self._twister(path, tuple(state["key"]), state["pos"])
        return digest(state), digest(state.get("inc", state.get("key", state)))

    def _twister(self, path: str, block: tuple[int, ...], position: int) -> tuple[str, str]:
        """A Mersenne Twister keeps no seed. It is on its first sequence if a private copy can get there too."""
        first = self._first_blocks.setdefault(path, block)
        if block != first and path not in self._sequences:
            self._sequences[path] = digest(hash(first if _leads_to(first, block) else block))
        return digest((hash(block), position)), self._sequences.get(path) or digest(hash(first))


def _leads_to(first: tuple[int, ...], later: tuple[int, ...]) -> bool:
    copy = random.Random(0)
    copy.setstate((3, (*first, _TWISTER_WORDS), None))
    for _ in range(_MOST_TWISTS):
        copy.getrandbits(32 * _TWISTER_WORDS)
        if copy.getstate()[1][:_TWISTER_WORDS] == later:
            return True
    return False
