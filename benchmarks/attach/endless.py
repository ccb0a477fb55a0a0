"""endless.py SEED, or endless.py PROGRAM DATA: repeats a benchmark program's epochs for ever.

It prints a line as its loop is about to begin. If STEPS names a file, each step adds its pid and its time to that.
"""

import multiprocessing
import os
import runpy
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1]
FOR_EVER = 10**6


def logged(step: Callable[..., None]) -> Callable[..., None]:
    log = os.open(os.environ.get("STEPS", os.devnull), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def log_and_step(*arguments: object, **options: object) -> None:
        os.write(log, b"%d %d\n" % (os.getpid(), time.monotonic_ns()))
        step(*arguments, **options)

    return log_and_step


def generated(seed: int) -> None:
    sys.path.insert(0, str(BENCHMARKS / "generated"))
    import torch
    import train

    multiprocessing.set_start_method("fork")
    torch.set_num_threads(1)
    recipe = replace(train.draw(seed), epochs=FOR_EVER)
    if recipe.loaders["Training"].kind == "pipeline":
        import nvidia.dali  # noqa: F401

    train.compute = logged(train.compute)
    print("training", flush=True)
    train.run_trial(recipe, {})


def real(program: str) -> None:
    sys.path.insert(0, str(Path(program).parent))
    import harness

    def epochs(_: int) -> range:
        print("training", flush=True)
        return range(FOR_EVER)

    harness.epochs, harness.stand_in_step = epochs, logged(harness.stand_in_step)
    del sys.argv[0]
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    generated(int(sys.argv[1])) if sys.argv[1].isdecimal() else real(sys.argv[1])
