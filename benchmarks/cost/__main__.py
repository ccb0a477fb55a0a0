"""What looptrace costs, beside viztracer and py-spy in the same run. Leave the machine otherwise idle."""

import argparse
import compileall
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
import scipy.stats
from instructions import added_instructions
from jobs import LAUNCHER, PLAIN, TWIN, UNTRACED, write_jpegs
from side_by_side import side_by_side
from turns import Added, Player, one_round, playing, whole_command

import looptrace
from looptrace.read import Capture

OURS, PEERS = ("looptrace",), ("viztracer", "py-spy")
EVERYONE = (*OURS, *PEERS)
PAIRED, BOTH_WAYS = (*OURS, TWIN), (*OURS, PLAIN, TWIN)
ALL = (*OURS, PLAIN, *PEERS, TWIN)
COLUMNS = (*OURS, LAUNCHER, *ALL[1:])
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
    in_all = {tool: [scale * cost.seconds for cost in costs] for tool, costs in added.items()}
    return in_all | {LAUNCHER: [scale * cost.outside for cost in added["looptrace"]]}


def percent(added: dict[str, list[Added]]) -> Figures:
    return {tool: [100 * cost.share for cost in costs] for tool, costs in added.items()}


def count(capture: Capture, kind: str) -> int:
    return capture.spans.filter(kind=kind).height


def samples(rounds: int) -> Iterator[Row]:
    added = rounds_of(rounds, ALL, ["trivial", "20"], 50, lambda c: c.samples.height >= 55 * 20_000)
    yield "A trivial sample", "200 ns", seconds(added, 1e9), "{:,.0f} ns"
    added = rounds_of(rounds, BOTH_WAYS, ["in_place", "100"], 20, lambda c: c.samples.height == 22 * 100_000)
    yield "The same, with no worker to send it", "", seconds(added, 1e9), "{:,.0f} ns"


def command(rounds: int) -> Iterator[Row]:
    def added_to(job: list[str], tools: Sequence[str]) -> tuple[Figures, Figures]:
        runs = [{tool: whole_command(tool, job) for tool in (UNTRACED, *tools)} for _ in range(min(rounds, 3))]
        return (
            {tool: [run[tool].seconds - run[UNTRACED].seconds for run in runs] for tool in tools},
            {tool: [run[tool].recorded_bytes / MILLION for run in runs] for tool in tools[:2]},
        )

    added, sizes = added_to(["trivial", "1000"], EVERYONE)
    yield "A million trivial samples, the whole command's wall time", "4 s", added, "{:.1f} s"
    yield "The same, capture size per sample", "32 bytes", sizes, "{:.0f} bytes"
    yield "1,000 short loaders, the whole command's wall time", "4 s", added_to(["clients"], OURS)[0], "{:.1f} s"


def has_transforms(capture: Capture) -> bool:
    return count(capture, "transform") >= 5 * 8 * 256


def precise(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_jpegs(Path(folder))
        shares = [side_by_side(["images", folder, "2"], has_transforms) for _ in range(rounds)]
    added = {tool: [100 * share[tool] for share in shares] for tool in (*PAIRED, LAUNCHER)}
    yield "ImageFolder JPEGs, side by side", "1%", added, "{:.1f}%"


def jpegs(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_jpegs(Path(folder))
        added = rounds_of(rounds, (*EVERYONE, TWIN), ["images", folder, "16"], 10, has_transforms)
        yield "ImageFolder JPEGs, both cores full", "1%", percent(added), "{:.1f}%"
        added = rounds_of(rounds, PAIRED, ["pipeline", folder], 20, lambda c: count(c, "operator_task") >= 21 * 128)
        yield "DALI decode and resize, every work item timed", "2%", percent(added), "{:.1f}%"


def batches(rounds: int) -> Iterator[Row]:
    added = rounds_of(rounds, ALL, ["single", "1000"], 50, lambda capture: capture.samples.height == 55_000)
    yield "A batch, with no workers", "4 us", seconds(added, 1e6), "{:.1f} us"
    added = rounds_of(rounds, BOTH_WAYS, ["handed_over", "200"], 50, lambda capture: capture.samples.height >= 55 * 200)
    yield "A batch from a worker", "25 us", seconds(added, 1e6), "{:.0f} us"


def elements(rounds: int) -> Iterator[Row]:
    added = rounds_of(rounds, BOTH_WAYS, ["elements", "5000"], 50, lambda c: count(c, "fetch") >= 2 * 55 * 5000)
    yield "An element through two stages of torchdata.nodes", "1.5 us", seconds(added, 1e6), "{:.1f} us"


def metrics(rounds: int) -> Iterator[Row]:
    added = rounds_of(rounds, OURS, ["metrics"], 2, lambda capture: capture.samples.height == 10_000)
    yield "A call to `looptrace.metrics()`", "1 ms", seconds(added, 1e6), "{:.0f} us"


def epochs(rounds: int) -> Iterator[Row]:
    """What a fork costs differs more between two starts of the job than between turns, so rounds are many and short."""
    added = rounds_of(4 * rounds, PAIRED, ["brief", "1"], 40, lambda capture: capture.epochs.height == 44)
    longer = {tool: [100 * cost.wall_share for cost in costs] for tool, costs in added.items()}
    yield "Tiny epochs that each start two workers, wall time", "5%", longer, "{:.0f}%"


def instructions(rounds: int) -> Iterator[Row]:
    """Counts repeat so closely that one round is enough."""
    rows = {
        "a trivial sample": (["trivial", "5"], BOTH_WAYS),
        "a batch with no workers": (["single", "500"], (*BOTH_WAYS, "viztracer")),
        "a batch from a worker": (["handed_over", "200"], BOTH_WAYS),
        "an element through two stages": (["elements", "2000"], BOTH_WAYS),
    }
    counts = iter(added_instructions([(job, tool) for job, tools in rows.values() for tool in tools]))
    for work, (_, tools) in rows.items():
        yield f"Instructions for {work}", "", {tool: [next(counts)] for tool in tools}, "{:,.0f}"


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
    yield "The start of a Python child that loads nothing", "10 ms", seconds(added, 1e3), "{:.1f} ms"


def workers(rounds: int) -> Iterator[Row]:
    """The first 500 workers warm the job up."""

    def state_after_a_turn(player: Player) -> tuple[int, int, int]:
        player.turn()
        job = max(psutil.Process(player.process.pid).children(), key=lambda child: child.memory_info().rss)
        disk = sum(path.stat().st_size for path in player.folder.glob("run/capture/*.ltc"))
        return job.num_fds(), job.memory_info().rss - job.memory_info().shared, disk

    with playing("looptrace", ["brief", "250"]) as player:
        states = [state_after_a_turn(player) for _ in range(5)]
    descriptors, memory, disk = (last - first for first, *_, last in zip(*states, strict=True))
    yield "Over 2,000 short-lived workers, descriptors gained", "none", {"looptrace": [descriptors]}, "{:.0f}"
    yield "The same, memory gained", "none", {"looptrace": [memory / 1e6]}, "{:.1f} MB"
    yield "The same, capture size per worker", "", {"looptrace": [disk / 2000 / 1e3]}, "{:.0f} kB"


_PER_UNIT = samples, batches, elements, instructions, metrics
PARTS = {part.__name__: part for part in (*_PER_UNIT, precise, jpegs, epochs, command, launcher, start, workers)}


def cell(figures: list[float] | None, form: str) -> str:
    if not figures:
        return ""
    mean = form.format(statistics.mean(figures))
    if len(set(figures)) == 1:
        return mean
    margin = scipy.stats.t.ppf(0.975, len(figures) - 1) * scipy.stats.sem(figures)
    return f"{mean} ± {form[: form.index('}') + 1].format(margin)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {unknown.pop()}")
    compileall.compile_dir(looptrace.__path__[0], quiet=1)  # as pip does, except for an editable install
    print(f"Means of up to {options.rounds} rounds, with 95% intervals, on {os.cpu_count()} cores.\n")
    print(f"| Work | Aim | {' | '.join(COLUMNS)} |\n|---|---|{'---|' * len(COLUMNS)}", flush=True)
    for name in options.parts or PARTS:
        for work, aim, figures, form in PARTS[name](options.rounds):
            print(f"| {work} | {aim} | {' | '.join(cell(figures.get(tool), form) for tool in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    main()
