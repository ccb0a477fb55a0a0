"""On programs that use real libraries, is the first change that looptrace lists the fix, and is its price right?"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import running
from catalogue import Change, Program, programs

REPEATS = 3


class Result(NamedTuple):
    measured: running.Measured
    first: Change | None
    rank: int | None
    """Where the fix is among the changes, from 1."""

    @property
    def price_error(self) -> float | None:
        """Only the fix was measured, so another change's price cannot be judged."""
        return self.first["gain"] / self.measured.gain - 1 if self.rank == 1 and self.first["gain"] else None


def judge(program: Program, measured: running.Measured, changes: list[Change]) -> Result:
    rank = next((rank for rank, change in enumerate(changes, 1) if program.is_fixed_by(change)), None)
    return Result(measured, next(iter(changes), None), rank)


def describe_gain(measured: running.Measured) -> str:
    setup = f" + {measured.added_setup:.1f} s before it" if measured.added_setup >= 0.05 else ""
    spread = f"{measured.least:.1f} to {measured.greatest:.1f}"
    return f"{measured.unfixed:.1f} s | {measured.fixed:.1f} s{setup} | x{measured.gain:.2f} ({spread})"


def describe_advice(result: Result) -> str:
    if not (first := result.first):
        return "none | | no | None is listed."
    price = f"x{first['gain']:.2f}" if first["gain"] else "none"
    error = "" if result.price_error is None else f"{result.price_error:+.0%}"
    verdict = {1: "yes", None: "no"}.get(result.rank, f"no, number {result.rank} is")
    words = " ".join(f"{first['text']} ({first['place'] or 'no place'})".split()).replace("|", r"\|")
    return f"{price} | {error} | {verdict} | {words}"


def conclude(results: list[Result], count: int) -> None:
    right = sum(result.rank == 1 for result in results)
    print(f"\nThe first change is the fix in {right} of {count} ({right / count:.0%}).")
    priced = [result for result in results if result.price_error is not None]
    if priced:
        errors = [result.price_error for result in priced]
        median, spread = statistics.median(map(abs, errors)), f"{min(errors):+.0%} to {max(errors):+.0%}"
        print(f"Of those, {len(priced)} have a price, with a median error of {median:.0%}, from {spread}.")


def gain_of(program: Program, options: argparse.Namespace, file: Path) -> running.Measured:
    if not options.repeats and (earlier := running.recall(program, file)):
        return earlier
    if options.rejudge:
        raise running.Failed(f"{file} has no gain for this version of it")
    measured = running.measure(program, options.data, options.repeats or REPEATS)
    running.remember(program, measured, file)
    return measured


def benchmark(chosen: list[Program], options: argparse.Namespace, keep: Path) -> bool:
    """Whether every program could be run. Wrong advice is a figure, and no failure."""
    heads = ["Program", "Loop", "Fixed", "Measured gain"]
    heads += [] if options.no_trace else ["Our price", "Error", "Is the fix", "First change"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|", flush=True)
    results, failures = [], 0
    for program in chosen:
        run = keep / program.name
        try:
            measured = gain_of(program, options, keep / "gains.json")
            row = f"| {program.name} | {describe_gain(measured)} |"
            if not options.no_trace:
                said = running.report_again(run) if options.rejudge else running.trace(program, options.data, run)
                if options.show:
                    print(f"\n{said}")
                results.append(judge(program, measured, running.changes_in(run)))
                row += f" {describe_advice(results[-1])} |"
            print(row, flush=True)
        except running.Failed as failure:
            failures += 1
            print(f"{program.name} failed: {failure}", file=sys.stderr)
    if not options.no_trace:
        conclude(results, len(chosen))
    return not failures


def main() -> int:
    known = programs()
    usual = [name for name, program in known.items() if not program.is_held_out]
    parser = argparse.ArgumentParser(prog="python benchmarks/real", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(usual)}")
    parser.add_argument("--held-out", action="store_true", help="run the programs that are kept for first sight")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs here, and reuse its gains.json")
    parser.add_argument("--show", action="store_true", help="also print each verdict")
    parser.add_argument("--repeats", type=int, help=f"measure anew, by this many pairs of runs (default {REPEATS})")
    cache = Path.home() / ".cache" / "looptrace-benchmarks"
    parser.add_argument("--data", type=Path, default=cache, metavar="DIR", help=f"for generated data (default {cache})")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--rejudge", action="store_true", help="run no program, and report the kept runs again")
    only.add_argument("--no-trace", action="store_true", help="only measure the gains")
    options = parser.parse_args()
    offered = [name for name, program in known.items() if program.is_held_out == options.held_out]
    if unknown := set(options.names) - set(offered):
        parser.error(f"no such program: {', '.join(sorted(unknown))}. There are: {', '.join(offered)}")
    if options.rejudge and (options.repeats or not options.keep):
        parser.error("--rejudge needs the --keep folder of an earlier run, and takes no --repeats")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    chosen = [known[name] for name in options.names or offered]
    for program in [each for each in chosen if not (options.rejudge or running.interpreter_for(each))]:
        chosen.remove(program)
        print(f"{program.name} is left out: `make test-{program.extra}` installs what it needs.", file=sys.stderr)
    if not chosen:
        return 1
    with tempfile.TemporaryDirectory() as scratch:
        keep = options.keep or Path(scratch)
        keep.mkdir(parents=True, exist_ok=True)
        return int(not benchmark(chosen, options, keep))


if __name__ == "__main__":
    sys.exit(main())
