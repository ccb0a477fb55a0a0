"""What looptrace costs, beside viztracer and py-spy in the same run. Leave the machine otherwise idle."""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
from jobs import write_jpegs
from turns import TWIN, UNTRACED, Added, Player, one_round, playing, whole_command

import looptrace
from looptrace.model import Capture

OURS, PEERS = ("looptrace",), ("viztracer", "py-spy")
EVERYONE = (*OURS, *PEERS)
COLUMNS = (*EVERYONE, TWIN)
MILLION = 10**6
SAMPLED_FOR_S = 30

Figures = dict[str, list[float]]
"""For each tool, a figure from each round."""
Row = tuple[str, str, Figures, str]
"""The work, the aim, the figures and their format."""


def rounds_of(
    rounds: int, tools: Sequence[str], job: list[str], turns: int, check: Callable[[Capture], bool]
) -> dict[str, list[Added]]:
    results = [one_round(tools, job, turns, check) for _ in range(rounds)]
    return {tool: [result[tool] for result in results] for tool in tools}


def seconds(added: dict[str, list[Added]], scale: float) -> Figures:
    return {tool: [scale * cost.seconds for cost in costs] for tool, costs in added.items()}


def percent(added: dict[str, list[Added]]) -> Figures:
    return {tool: [100 * cost.share for cost in costs] for tool, costs in added.items()}


def count(capture: Capture, kind: str) -> int:
    return capture.spans.filter(kind=kind).height


def samples(rounds: int) -> Iterator[Row]:
    added = rounds_of(rounds, EVERYONE, ["trivial"], 3, lambda capture: capture.samples.height == 4 * MILLION)
    yield "A million trivial samples, added per sample", "400 ns", seconds(added, 1e9), "{:,.0f} ns"


def command(rounds: int) -> Iterator[Row]:
    runs = [{tool: whole_command(tool, ["trivial"]) for tool in (UNTRACED, *EVERYONE)} for _ in range(min(rounds, 3))]
    added = {tool: [run[tool].seconds - run[UNTRACED].seconds for run in runs] for tool in EVERYONE}
    yield "The same, added to the whole command", "4 s", added, "{:.1f} s"
    sizes = {tool: [run[tool].recorded_bytes / MILLION for run in runs] for tool in EVERYONE[:2]}
    yield "The same, capture size per sample", "32 bytes", sizes, "{:.0f} bytes"


def jpegs(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_jpegs(Path(folder))
        paired = (*OURS, TWIN)
        tools = (*paired, *PEERS)
        added = rounds_of(rounds, tools, ["images", folder], 14, lambda c: count(c, "transform") == 5 * 15 * 256)
        yield "ImageFolder JPEGs, transforms timed", "1%", percent(added), "{:.1f}%"
        added = rounds_of(rounds, paired, ["pipeline", folder], 40, lambda c: count(c, "operator_task") >= 41 * 128)
        yield "DALI decode and resize, every work item timed", "2%", percent(added), "{:.1f}%"


def batches(rounds: int) -> Iterator[Row]:
    added = rounds_of(rounds, EVERYONE, ["single"], 5, lambda capture: capture.samples.height == 60_000)
    yield "Added per batch, at batch size 1 with no workers", "15 us", seconds(added, 1e6), "{:.1f} us"


def launcher(rounds: int) -> Iterator[Row]:
    def share() -> float:
        with playing("looptrace", ["sleepers"]) as player:
            player.begin_turn()
            process = psutil.Process(player.process.pid)
            while len(process.children(recursive=True)) < 16:
                time.sleep(0.01)
            on_core = Path(f"/proc/{process.pid}/schedstat")  # finer than psutil's ticks
            before = int(on_core.read_text().split()[0])
            time.sleep(SAMPLED_FOR_S)
            return 100 * (int(on_core.read_text().split()[0]) - before) / 1e9 / SAMPLED_FOR_S

    shares = {"looptrace": [share() for _ in range(min(rounds, 3))]}
    yield f"The launcher, over the first {SAMPLED_FOR_S} s of 16 workers", "1% of a core", shares, "{:.2f}%"


def start(rounds: int) -> Iterator[Row]:
    added = rounds_of(rounds, OURS, ["children"], 5, lambda capture: capture.spans["name"].eq("boot").any())
    yield "Added to the start of a Python child that loads nothing", "10 ms", seconds(added, 1e3), "{:.1f} ms"


def report(rounds: int) -> Iterator[Row]:
    def build(run: Path) -> tuple[float, float]:
        began = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "looptrace", "report", run], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("`looptrace report` failed")
        return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9

    for millions, aims in ((1, ("", "")), (10, ("30 s", "2 GB"))):
        with tempfile.TemporaryDirectory() as folder:
            whole_command("looptrace", ["plenty", str(millions)], keep_in=Path(folder))
            times, peaks = zip(*(build(Path(folder, "run")) for _ in range(min(rounds, 3))), strict=True)
        yield f"Report on {millions} million samples in batches of 64", aims[0], {"looptrace": list(times)}, "{:.1f} s"
        yield "The same, peak memory", aims[1], {"looptrace": list(peaks)}, "{:.2f} GB"


def workers(rounds: int) -> Iterator[Row]:
    """The first 500 workers warm the job up."""

    def state_after_a_turn(player: Player) -> tuple[int, int, int]:
        player.turn()
        job = max(psutil.Process(player.process.pid).children(), key=lambda child: child.memory_info().rss)
        disk = sum(path.stat().st_size for path in player.folder.glob("run/capture/*.ltc"))
        return job.num_fds(), job.memory_info().rss - job.memory_info().shared, disk

    with playing("looptrace", ["brief"]) as player:
        states = [state_after_a_turn(player) for _ in range(5)]
    descriptors, memory, disk = (last - first for first, *_, last in zip(*states, strict=True))
    yield "Over 2,000 short-lived workers, descriptors gained", "none", {"looptrace": [descriptors]}, "{:.0f}"
    yield "The same, memory gained", "none", {"looptrace": [memory / 1e6]}, "{:.1f} MB"
    yield "The same, capture size per worker", "", {"looptrace": [disk / 2000 / 1e3]}, "{:.0f} kB"


PARTS = {part.__name__: part for part in (samples, command, jpegs, batches, launcher, start, report, workers)}


def cell(figures: list[float] | None, form: str) -> str:
    if not figures:
        return ""
    number = form[: form.index("}") + 1]
    least, most = number.format(min(figures)), number.format(max(figures))
    return form.format(statistics.median(figures)) + (f" ({least} to {most})" if least != most else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {unknown.pop()}")
    compileall.compile_dir(looptrace.__path__[0], quiet=1)  # as pip does, except for an editable install
    print(f"Medians of up to {options.rounds} rounds, with the least and the most, on {os.cpu_count()} cores.\n")
    print(f"| Work | Aim | {' | '.join(COLUMNS)} |\n|---|---|{'---|' * len(COLUMNS)}", flush=True)
    for name in options.parts or PARTS:
        for work, aim, figures, form in PARTS[name](options.rounds):
            print(f"| {work} | {aim} | {' | '.join(cell(figures.get(tool), form) for tool in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    main()
