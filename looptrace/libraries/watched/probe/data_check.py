"""`--check-data` for a watched function. Children call it with the arguments that the job is about to."""

import itertools
from collections.abc import Callable
from typing import Any

from looptrace.libraries.watched.probe.returned import may_yield_batches
from looptrace.probes.checksums import checksum, checksum_of_plain
from looptrace.probes.data_check.checking import carry_out, keep
from looptrace.probes.data_check.passes import calls
from looptrace.probes.data_check.randomness import Randomness
from looptrace.probes.introspection import is_a, is_scalar
from looptrace.probes.loop import Loader
from looptrace.record.recorder import Recorder

_FIRST_CALLS, _SHARE_OF_THE_TIME = (0, 1, 2, 3, 7, 15, 31, 63), 0.05
_FIRST_BATCHES = 2  # of an iterable that it returns


def check_call(
    recorder: Recorder,
    loader: Loader,
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> None:
    """Its first call, and a few later ones if their arguments are new, as for a function that is given an index."""
    if loader.delivered not in _FIRST_CALLS:
        return
    given = [each for each in (*arguments, *options.values()) if _says_what_to_load(each)]
    name, seen = str(checksum_of_plain(list(map(checksum, given)))), recorder.shared.setdefault("checked_calls", set())
    if (loader.key, name) in seen:
        return
    seen.add((loader.key, name))

    def call() -> Any:
        result = function(*arguments, **options)
        return list(itertools.islice(result, _FIRST_BATCHES)) if may_yield_batches(result) else result

    passes = {
        "samples": lambda: calls(call, name, Randomness(function, arguments, options), is_repeat=False),
        "again": lambda: calls(call, name, Randomness(function, arguments, options), is_repeat=True),
    }
    keep(recorder, loader, carry_out(recorder, passes, _SHARE_OF_THE_TIME if loader.delivered else None))


def _says_what_to_load(argument: Any) -> bool:
    """An edit may change what else is passed, such as the object that holds the data."""
    if is_a(argument, (list, tuple)):
        return len(argument) <= 1024 and all(map(is_scalar, argument))
    shape = getattr(argument, "shape", None) if hasattr(type(argument), "dtype") else None
    return is_scalar(argument) or (shape is not None and len(shape) <= 1 and sum(shape) <= 1024)
