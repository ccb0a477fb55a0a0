"""What watching costs the job and the machine, how soon a stuck job is answered, and what a kill leaves."""

import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from processes import LOOPTRACE, kill, started

JOBS = Path(__file__).with_name("jobs.py")
_TURN_S, _ANSWERS = 0.1, 5
_KINDS = ("fork", "spawn", "forkserver", "dali")


def _attach(pid: int, seconds: float, run: Path) -> subprocess.Popen[str]:
    command = [*LOOPTRACE, "attach", str(pid), "--for", str(seconds), "-o", str(run)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def _share_of_a_core(counter: Path, workers: int, seconds: float) -> float:
    """From the command's start, its imports included, until it has finished watching."""
    with (
        started(JOBS, "counting", counter, workers) as job,
        _attach(job.pid, seconds, counter.with_name("run")) as attach,
    ):
        time.sleep(seconds)
        used = sum(psutil.Process(attach.pid).cpu_times()[:2])
        kill(attach.pid)
    return used / seconds


def _slowdown(counter: Path, seconds: float) -> tuple[float, float]:
    """The machine's speed drifts, so `attach` is stopped and continued in short turns, in a random order."""

    def rate() -> float:
        before, began = counter.read_bytes(), time.perf_counter()
        time.sleep(_TURN_S)
        batches = int.from_bytes(counter.read_bytes(), "little") - int.from_bytes(before, "little")
        return batches / (time.perf_counter() - began)

    with started(JOBS, "counting", counter) as job, _attach(job.pid, 3600, counter.with_name("run")) as attach:
        watcher, losses = psutil.Process(attach.pid), []
        time.sleep(2)
        for _ in range(round(seconds / _TURN_S / 2)):
            rates = {}
            for turn in random.sample([watcher.resume, watcher.suspend], 2):
                turn()
                rates[turn] = rate()
            losses.append(2 * (rates[watcher.suspend] - rates[watcher.resume]) / sum(rates.values()))
        kill(attach.pid)
    return statistics.mean(losses), 2 * statistics.stdev(losses) / len(losses) ** 0.5


def _answer_time(pid: int, run: Path) -> float:
    began = time.perf_counter()
    with _attach(pid, 20, run) as attach:
        next(line for line in attach.stdout if "on sample 100" in line)
        took = time.perf_counter() - began
        kill(attach.pid)
    return took


def measure_cost(seconds: float, folder: Path) -> None:
    counter = folder / "count"
    for workers in (2, 64):
        counter.write_bytes(bytes(8))
        print(f"With {workers} workers, attach used {_share_of_a_core(counter, workers, seconds):.1%} of one core.")
    counter.write_bytes(bytes(8))
    print("A job that leaves one core free was slowed by {:.2%} ± {:.2%}.".format(*_slowdown(counter, 3 * seconds)))
    with started(JOBS, "stuck") as job:
        times = [_answer_time(job.pid, folder / "run") for _ in range(_ANSWERS)]
    print(
        f"A stuck job was answered in {statistics.median(times):.2f} s at the median, and {max(times):.2f} s at worst."
    )


def kill_often(kills: int, folder: Path) -> None:
    """Each is at a seeded moment: as `attach` starts, while it watches, or as it writes its run."""
    draw, watched, alone = random.Random(0), folder / "watched", folder / "alone"
    for kind in _KINDS:
        with started(JOBS, "printing", watched, kind, 0.05) as job:
            for _ in range(kills // len(_KINDS)):
                with _attach(job.pid, 0.4, folder / "run") as attach:
                    time.sleep(draw.uniform(0.1, 0.9))
                    kill(attach.pid)
            before = watched.stat().st_size
            time.sleep(0.5)
            if job.poll() is not None or watched.stat().st_size == before:
                sys.exit(f"the job under {kind} is no longer running")
        batches = watched.read_text().splitlines()
        with started(JOBS, "printing", alone, kind, 0):
            while len(expected := alone.read_text().splitlines()) <= len(batches):
                time.sleep(0.2)
        if batches != expected[: len(batches)]:
            sys.exit(f"the job under {kind} gave other batches than it does alone")
        print(
            f"Under {kind}, {kills // len(_KINDS)} kills left the job running, with the same {len(batches):,} batches."
        )
