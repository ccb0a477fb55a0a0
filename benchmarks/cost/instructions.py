"""Counts the instructions that a tool adds inside the job, under Valgrind. Other programs cannot disturb a count.

It leaves out the kernel and the launcher. Valgrind also makes each call slow enough for the recorder to read the
thread's counters, which at full speed it would often skip.

Importing torch takes long under Valgrind, so one Python does that with counting off, and forks each job.
"""

import contextlib
import gc
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jobs
from jobs import PLAIN, UNTRACED

_FEW_TURNS, _MORE_TURNS = 1, 3  # Their difference leaves out starting and stopping.

Case = tuple[Sequence[str], str]
"""A job and a tool."""


def added_instructions(cases: Sequence[Case], keep: Path | None = None) -> list[float]:
    """For each of a job's units. `keep` is a folder for the profiles, which `callgrind_annotate` reads."""
    untraced = {tuple(job): (job, UNTRACED) for job, _ in cases}
    counts = _count([*cases, *untraced.values()], keep)
    baseline = dict(zip(untraced, counts[len(cases) :], strict=True))
    return [count - baseline[tuple(job)] for count, (job, _) in zip(counts, cases, strict=False)]


def _count(cases: Sequence[Case], keep: Path | None) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--zero-before=PyOS_AfterFork_Child"]
        subprocess.run(
            [*valgrind, "--callgrind-out-file=%p.callgrind", sys.executable, __file__, json.dumps(cases)],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": scratch, **jobs.STEADY_ENVIRONMENT},
            check=True,
        )
        found = []
        for number in range(len(cases)):
            (few, before), (more, after) = (_totals(folder, f"{number}-{turns}") for turns in (_FEW_TURNS, _MORE_TURNS))
            found.append((after - before) / (more - few))
        return found


def _totals(folder: Path, name: str) -> tuple[int, int]:
    """The units of work that a job did, and the instructions of all its processes."""
    profiles = ((folder / f"{pid}.callgrind").read_text() for pid in (folder / f"{name}.pids").read_text().split())
    instructions = sum(int(count) for text in profiles for count in re.findall(r"^totals: (\d+)", text, re.MULTILINE))
    return int((folder / f"{name}.units").read_text()), instructions


@contextlib.contextmanager
def _under(tool: str, name: str) -> Iterator[None]:
    if tool == "viztracer":
        (tracer := viztracer.VizTracer(verbose=0)).start()
        yield
        tracer.stop()
    elif tool in ("looptrace", PLAIN):
        folder = RunFolder(f"{name}.run", name, {"native": tool != PLAIN})
        write_probe_table(folder.capture, folder.control, plugins.built_in())
        start_tracing(str(folder.capture))
        yield
    else:
        yield


def _run(job: Sequence[str], tool: str, turns: int, name: str) -> None:
    def note_pid() -> None:
        with open(f"{name}.pids", "a") as file:
            print(os.getpid(), file=file)

    note_pid()
    os.register_at_fork(after_in_child=note_pid)
    with _under(tool, name):
        take_turn = getattr(jobs, job[0])(*job[1:])
        Path(f"{name}.units").write_text(str(sum(take_turn() for _ in range(turns))))


if __name__ == "__main__":
    import viztracer

    from looptrace import plugins
    from looptrace.launch.folder import RunFolder
    from looptrace.launch.probe_table import write_probe_table
    from looptrace.record.imports import start_tracing

    jobs.elements("1000")()  # These import all that the jobs will.
    jobs.brief("1")()
    with _under("looptrace", "imports"):
        jobs.brief("1")()
        sys.modules["looptrace.record.session"].stop()
    gc.freeze()  # or one collection more or less would outweigh a tool
    subprocess.run(["callgrind_control", "--instr=on", str(os.getpid())], check=True, capture_output=True)
    for number, (job, tool) in enumerate(json.loads(sys.argv[1])):
        for turns in (_FEW_TURNS, _MORE_TURNS):
            process = multiprocessing.get_context("fork").Process(
                target=_run, args=(job, tool, turns, f"{number}-{turns}")
            )
            process.start()
            process.join()
