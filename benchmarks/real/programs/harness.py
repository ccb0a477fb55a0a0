"""What the programs share: a command line, a stand-in for the model's step, and the clock."""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

Train = Callable[[Path, bool], None]

_loop_starts: list[float] = []
_step_ends: list[float] = []


def epochs(count: int) -> range:
    """Starts the loop's clock, so the next thing that a program does must be to ask for its first batch."""
    _loop_starts.append(time.perf_counter())
    return range(count)


def stand_in_step(batch: object, milliseconds: float) -> None:
    """Stands in for a model on a GPU: it takes a fixed time, and no core."""
    time.sleep(milliseconds / 1000)
    _step_ends.append(time.perf_counter())


def _time_once(train: Train, data: Path, fixed: bool) -> dict[str, float]:
    """Trains in a forked child, which has the libraries imported and nothing that an earlier run left."""
    context = multiprocessing.get_context("fork")
    timings = context.SimpleQueue()

    def timed() -> None:
        began = time.perf_counter()
        train(data, fixed)
        (start,) = _loop_starts
        timings.put({"setup": start - began, "loop": _step_ends[-1] - start, "steps": len(_step_ends)})

    child = context.Process(target=timed)
    child.start()
    child.join()
    if child.exitcode:
        raise SystemExit(f"the {'fixed' if fixed else 'unfixed'} run ended with status {child.exitcode}")
    return timings.get()


def main(generate: Callable[[Path], None], train: Train) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder of this program's data")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--generate", action="store_true", help="write the data, and do not train")
    mode.add_argument("--fixed", action="store_true", help="train with the fix")
    mode.add_argument("--time", type=int, metavar="PAIRS", help="train unfixed and fixed in turn, and print the times")
    options = parser.parse_args()
    data = options.data.resolve()
    if options.generate:
        data.mkdir(parents=True, exist_ok=True)
        generate(data)
    elif options.time:
        print(json.dumps([[_time_once(train, data, fixed) for fixed in (False, True)] for _ in range(options.time)]))
    else:
        train(data, options.fixed)
