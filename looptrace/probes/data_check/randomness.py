"""Makes a child's random numbers the same in every run, so that augmented samples can be compared one by one."""

import hashlib
import itertools
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from looptrace.probes.data_check.reachable import reachable
from looptrace.probes.introspection import is_a


class Generator(NamedTuple):
    """How to handle one library's generator."""

    seed: Callable[[int], object]
    state: Callable[[], object]
    """Its `repr` differs between any two states."""


GLOBAL_GENERATORS: dict[str, Generator] = {}
"""By library. Those of Python and NumPy are known here, and other libraries' probes add theirs."""
ADAPTERS: list[Callable[[Any], Generator | None]] = []
"""Each recognises one kind of generator among the objects that a dataset holds."""

_ranges: list[int] = []
_reseeded: set[int] = set()  # the ids of generators that the program has seeded itself since we did
_entropy = random.Random(0)


def in_proportion(uniform: Any, size: Any) -> Any:
    """Scales a uniform draw to a range of whole numbers. Use it in place of a library's own way to draw them.

    Libraries take a remainder or draw again, so the same seed gives unrelated offsets in ranges of 500 and 125. A
    random crop of an image that was decoded at a quarter of its size would then be another crop altogether.
    """
    _ranges.append(int(size.max() if hasattr(size, "max") else size))
    return uniform * size // 1


def entropy(bits: int) -> int:
    """In place of the system's or the clock's, for a generator that is made with no seed."""
    return _entropy.getrandbits(bits)


class Randomness:
    """The global generators, and those that can be reached from `roots`."""

    def __init__(self, *roots: object) -> None:
        _take_over_python()
        self._generators = {"random": _of_python(vars(random)["_inst"]), **GLOBAL_GENERATORS}
        self._generators["new"] = Generator(_entropy.seed, lambda: hash(_entropy.getstate()))
        if numpy_random := getattr(sys.modules.get("numpy"), "random", None):  # which NumPy 2 loads on first use
            _take_over_numpy(numpy_random)
            self._generators["numpy"] = _of_numpy(numpy_random.mtrand._rand)
        self._held = list(_held_generators(roots))
        self._seeded: list[object] = []

    def seed(self, *label: object, held: bool = True) -> None:
        """Each generator gets a seed of its own, which depends on nothing but the label and its name."""
        for name, generator in (*self._generators.items(), *(self._held if held else ())):
            generator.seed(int.from_bytes(hashlib.blake2b(repr((name, label)).encode(), digest_size=4).digest(), "big"))
        _reseeded.clear()

    def begin(self, *label: object) -> None:
        self.seed(*label)
        _ranges.clear()
        self._seeded = [generator.state() for _, generator in self._all()]

    def drawn(self) -> dict[str, Any]:
        """Since `begin`: which generators were used, a hash of how far they got, and the widest range asked for."""
        states = ((name, generator.state()) for name, generator in self._all())
        used = [now for now, seeded in zip(states, self._seeded, strict=True) if now[1] != seeded]
        if not used:
            return {}
        kinds = sorted({name.partition(" ")[0] for name, _ in used})
        return {"generators": kinds, "draws": _short_hash(sorted(map(repr, used))), "widest": max(_ranges, default=0)}

    def global_states(self) -> dict[str, object]:
        return {name: generator.state() for name, generator in self._generators.items()}

    def _all(self) -> Iterator[tuple[str, Generator]]:
        return itertools.chain(self._generators.items(), self._held)


def _short_hash(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=4).hexdigest()


def _held_generators(roots: tuple[object, ...]) -> Iterator[tuple[str, Generator]]:
    """Each is named for its owner, so that an edit elsewhere in the dataset leaves it with the same seeds."""
    counts, names = Counter[str](), dict[str, str]()
    own = (vars(random)["_inst"], getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None))
    for owner, value in reachable(roots):
        found = (adapt(value) for adapt in (_adapt, *ADAPTERS) if not any(value is each for each in own))
        if generator := next(filter(None, found), None):
            counts[owner] += 1
            # Two that were seeded alike, as for an image and its mask, must stay in step.
            yield names.setdefault(repr(generator.state()), f"held {owner} {counts[owner]}"), generator


def _adapt(value: Any) -> Generator | None:
    if is_a(value, random.Random) and not is_a(value, random.SystemRandom):
        return _of_python(value)
    if (numpy_random := sys.modules.get("numpy.random")) and is_a(value, numpy_random.RandomState):
        return _of_numpy(value)
    if numpy_random and is_a(value, numpy_random.Generator):
        bits = value.bit_generator
        return Generator(lambda seed: setattr(bits, "state", type(bits)(seed).state), lambda: _numpy_state(bits.state))
    return None


def _of_python(generator: Any) -> Generator:
    below, seed = generator._randbelow, generator.seed

    def draw_below(size: int) -> int:
        is_plain = id(generator) in _reseeded or size >= 2**32
        return int(below(size) if is_plain else in_proportion(generator.random(), size))

    generator._randbelow, generator.seed = draw_below, _noting(generator, seed)
    if generator is vars(random)["_inst"]:
        vars(random)["seed"] = generator.seed
    return Generator(seed, lambda: hash(generator.getstate()[1]))


def _noting(generator: object, seed: Callable[..., None]) -> Callable[..., None]:
    """What the program draws from its own seed is its data, which an edit may compute ahead. It must stay as it is."""

    def noted(*arguments: Any, **options: Any) -> None:
        _reseeded.add(id(generator))
        seed(*arguments, **options)

    return noted


def _of_numpy(generator: Any) -> Generator:
    return Generator(generator.seed, lambda: _numpy_state(generator.get_state(legacy=False)))


def _numpy_state(state: dict[str, Any]) -> object:
    parts = [part.tobytes() if hasattr(part, "tobytes") else repr(part).encode() for part in state["state"].values()]
    return hashlib.blake2b(b"".join(parts), digest_size=8).hexdigest()


def _take_over_python() -> None:
    seed = random.Random.seed

    def seed_alike(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed(generator, entropy(64) if a is None else a, version)

    setattr(random.Random, "seed", seed_alike)  # noqa: B010


def _take_over_numpy(module: Any) -> None:
    numpy, generator, randint = sys.modules["numpy"], module.mtrand._rand, module.randint

    def randint_in_proportion(low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        start, span = (0, numpy.asarray(low)) if high is None else (low, numpy.subtract(high, low))
        if id(generator) in _reseeded or not span.size or span.min() <= 0 or span.max() >= 2**32:
            return randint(low, high, size, dtype)
        drawn = start + in_proportion(generator.random_sample(span.shape if size is None else size), span)
        return int(drawn) if size is None and not span.ndim and dtype is int else numpy.asarray(drawn).astype(dtype)[()]

    module.randint, module.seed = randint_in_proportion, _noting(generator, module.seed)
    module.bit_generator.randbits = entropy
