"""Samples a tree of processes, their threads and the machine, within a budget of CPU time."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import psutil

from looptrace import format as fmt
from looptrace.format import Gauge, Stream
from looptrace.observe import machine
from looptrace.observe.gpus import Gpus
from looptrace.observe.procfs import read_text
from looptrace.observe.sink import Sink
from looptrace.record.budget import Budget

_SHARE_OF_A_CORE = 0.005
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.1, 5.0
_READINGS_PER_RUN = 300  # the interval stretches with the run, so that a day's job stays small
_SLOWEST_S, _SLOWEST_WHILE_ATTACHED_S = 20.0, 9.0  # however costly a visit is
_SLOW_GAUGE_EVERY = 4
_THREADS_A_ROUND, _FEWEST_THREADS = 1024, 16  # where there are more, each process's take turns

# Walking a process's pages takes milliseconds, so it has an allowance of its own.
_WALK_SHARE, _WALK_ALLOWANCE_S = 0.002, 0.25
_WHILE_ATTACHED = 0.003, 0.02  # the share of a core, and that allowance
# It also holds up the process's own calls to mmap, so one that would take long is left out.
_WALK_S_PER_BYTE, _LONGEST_WALK_S = 1e-11, 0.1
_FAULTS_BEFORE_A_WALK = 2000
_FIRST_WALKED, _SETTLED_VISITS = 6, 4  # after the first few processes, one that is soon gone is not worth a walk

_HAS_PROC = os.path.exists("/proc/self/task")
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


@dataclass
class _Visited:
    last: dict[tuple[int, Gauge], int] = field(default_factory=dict)
    visits: int = 0


@dataclass(kw_only=True)
class _Watched(_Visited):
    process: psutil.Process
    thread_names: dict[int, str] = field(default_factory=dict)
    walked_at_faults: int | None = None


class Sampler:
    def __init__(self, writer: Sink, budget: Budget, root: int, leave_out: int, is_ours: bool = True) -> None:
        """A job that `is_ours` has our own limits. Any other has its own, and its threads count from when we came."""
        place = machine.Place(0 if is_ours else root)
        self._writer = writer
        self._budget = budget
        self._leave_out = leave_out
        self._watched: dict[int, _Watched] = {}
        self._machine = _Visited()
        self._began = self._due = time.monotonic()
        self._walked_s, self._processes_walked = 0.0, 0
        self._share, self._walk_allowance_s = (_SHARE_OF_A_CORE, _WALK_ALLOWANCE_S) if is_ours else _WHILE_ATTACHED
        self._slowest_s = _SLOWEST_S if is_ours else _SLOWEST_WHILE_ATTACHED_S
        self._kernel_functions = {"0": 0}
        self._cores, self._cgroups, self._shm = place.cores(), place.cgroups(), place.shm()
        self._gpus = Gpus(place.environment())
        self._used_before: dict[int, tuple[int, int]] | None = None if is_ours else {}
        for gpu in self._gpus.handles:
            self._note("gpu", **gpu._asdict())
        self.watch(root)

    def processes(self) -> list[psutil.Process]:
        """Every process of the job that was alive at the last look, orphans included."""
        return [watched.process for watched in self._watched.values()]

    def pids(self) -> list[int]:
        """Of the same processes. Another thread may ask."""
        return list(self._watched)

    def sample_if_due(self) -> float:
        """Returns the seconds until the next sample."""
        if time.monotonic() >= self._due:
            cost = time.thread_time() - self._walked_s
            self.sample()
            cost = time.thread_time() - self._walked_s - cost
            now = time.monotonic()
            stretched = min((now - self._began) / _READINGS_PER_RUN, _LONGEST_INTERVAL_S)
            self._due = now + max(_SHORTEST_INTERVAL_S, stretched, min(cost / self._share, self._slowest_s))
        return max(0.0, self._due - time.monotonic())

    def sample(self) -> None:
        pending = list(self._watched)
        while pending:
            pid = pending.pop()
            try:
                pending += filter(self.watch, self._sample_process(pid, self._watched[pid]))
            except psutil.AccessDenied:
                continue
            except (OSError, psutil.Error, IndexError, ValueError):
                del self._watched[pid]
                self._note("gone", pid=pid, time=time.monotonic_ns())
        with contextlib.suppress(OSError):
            self._record(0, self._machine, self._machine_gauges())

    def watch(self, pid: int) -> bool:
        """Follow a process and its descendants. Returns whether it is new."""
        if pid in self._watched or pid == self._leave_out:
            return False
        try:
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
            self._note("seen", pid=pid, parent=process.ppid(), name=process.name(), time=time.monotonic_ns())
        except psutil.Error:
            return False
        self._watched[pid] = _Watched(process=process)
        return True

    def _sample_process(self, pid: int, watched: _Watched) -> list[int]:
        """Returns the process's children."""
        watched.visits += 1
        if not _HAS_PROC:
            self._record(pid, watched, _portable_gauges(watched.process))
        else:
            most = max(_FEWEST_THREADS, _THREADS_A_ROUND // len(self._watched))
            tids = in_turn(sorted(map(int, os.listdir(f"/proc/{pid}/task"))), most, watched.visits)
            self._record(pid, watched, self._process_gauges(pid, watched))
            self._record(pid, watched, self._thread_gauges(pid, watched, tids))
            if _LISTS_CHILDREN:
                parents = tids if watched.visits % _SLOW_GAUGE_EVERY == 1 else [pid]
                return [
                    int(child) for tid in parents for child in read_text(f"/proc/{pid}/task/{tid}/children").split()
                ]
        return [child.pid for child in watched.process.children()]

    def _note(self, topic: str, /, **fields: object) -> None:
        """Once the budget is spent, processes are followed only so that they can be stopped."""
        if not self._budget.spent_at:
            self._writer.note(topic, **fields)

    def _record(self, pid: int, watched: _Visited, gauges: Iterator[tuple[int, Gauge, int]]) -> None:
        """Write the gauges that have changed. A reading of the thread count always marks the visit."""
        if self._budget.spent_at:
            return
        now = time.monotonic_ns()
        for tid, gauge, value in gauges:
            if watched.last.get((tid, gauge)) != value or gauge is Gauge.THREADS:
                watched.last[tid, gauge] = value
                segment, offset = self._writer.reserve(Stream.READINGS, fmt.READING.size)
                fmt.READING.pack_into(segment.buffer, offset, now, value, pid, tid, gauge)

    def _process_gauges(self, pid: int, watched: _Watched) -> Iterator[tuple[int, Gauge, int]]:
        stat = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
        if stat[0] == "Z":
            raise psutil.ZombieProcess(pid)
        faults = int(stat[7])
        yield 0, Gauge.CPU, (int(stat[11]) + int(stat[12])) * _TICK_NS
        yield 0, Gauge.MINOR_FAULTS, faults
        yield 0, Gauge.THREADS, int(stat[17])
        yield 0, Gauge.RESIDENT, int(stat[21]) * _PAGE
        yield (
            pid,
            Gauge.BLOCKED_IN,
            0 if stat[0] == "R" else self._kernel_function(read_text(f"/proc/{pid}/wchan")),
        )
        if io := read_text(f"/proc/{pid}/io").split():
            yield 0, Gauge.READ, int(io[1])
            yield 0, Gauge.DISK_READ, int(io[9])
        if watched.visits % _SLOW_GAUGE_EVERY == 1:
            yield 0, Gauge.DESCRIPTORS, watched.process.num_fds()
            yield 0, Gauge.CORES, len(watched.process.cpu_affinity())
        if int(stat[21]) * _PAGE * _WALK_S_PER_BYTE <= _LONGEST_WALK_S and self._should_walk(watched, faults):
            yield from self._walk_pages(pid)

    def _should_walk(self, watched: _Watched, faults: int) -> bool:
        """Private memory cannot grow without page faults, which are cheap to read."""
        if self._walked_s > self._walk_allowance_s + _WALK_SHARE * (time.monotonic() - self._began):
            return False
        last = watched.walked_at_faults
        if last is not None and faults < max(last + _FAULTS_BEFORE_A_WALK, 1.5 * last):
            return False
        if last is None and self._processes_walked >= _FIRST_WALKED and watched.visits < _SETTLED_VISITS:
            return False
        self._processes_walked += last is None
        watched.walked_at_faults = faults
        return True

    def _walk_pages(self, pid: int) -> Iterator[tuple[int, Gauge, int]]:
        began = time.thread_time()
        lines = read_text(f"/proc/{pid}/smaps_rollup").splitlines()[1:]
        self._walked_s += time.thread_time() - began
        if kilobytes := {name: int(size) for name, size, _ in map(str.split, lines)}:
            yield 0, Gauge.PRIVATE, 1024 * kilobytes["Private_Dirty:"]
            yield 0, Gauge.SHARED_DIRTY, 1024 * kilobytes["Shared_Dirty:"]

    def _thread_gauges(self, pid: int, watched: _Watched, tids: list[int]) -> Iterator[tuple[int, Gauge, int]]:
        for tid in tids:
            if not (schedstat := read_text(f"/proc/{pid}/task/{tid}/schedstat").split()):
                continue
            cpu, queued = int(schedstat[0]), int(schedstat[1])
            if self._used_before is not None:
                cpu_before, queued_before = self._used_before.setdefault(tid, (cpu, queued))
                cpu, queued = max(0, cpu - cpu_before), max(0, queued - queued_before)
            has_run = cpu != watched.last.get((tid, Gauge.THREAD_CPU))
            yield tid, Gauge.THREAD_CPU, cpu
            yield tid, Gauge.THREAD_QUEUED, queued
            # A thread may rename itself whenever it runs.
            if tid not in watched.thread_names or (has_run and watched.visits % _SLOW_GAUGE_EVERY == 2):
                name = read_text(f"/proc/{pid}/task/{tid}/comm").rstrip("\n")
                if name and name != watched.thread_names.get(tid):
                    watched.thread_names[tid] = name
                    self._note("thread", pid=pid, tid=tid, os_name=name, time=time.monotonic_ns())

    def _kernel_function(self, name: str) -> int:
        if name and name not in self._kernel_functions:
            self._kernel_functions[name] = len(self._kernel_functions)
            self._note("subject", id=self._kernel_functions[name], name=name)
        return self._kernel_functions.get(name, 0)

    def _machine_gauges(self) -> Iterator[tuple[int, Gauge, int]]:
        self._machine.visits += 1
        cores = [
            times for core, times in enumerate(psutil.cpu_times(percpu=True)) if not self._cores or core in self._cores
        ]
        yield (
            0,
            Gauge.MACHINE_BUSY,
            round(1e9 * sum(times.user + times.nice + times.system for times in cores)),
        )
        yield 0, Gauge.MACHINE_STOLEN, round(1e9 * sum(getattr(times, "steal", 0) for times in cores))
        if os.path.isdir(self._shm):
            yield 0, Gauge.SHM_USED, shutil.disk_usage(self._shm).used
        for index, percent in self._gpus.utilisation():
            yield index + 1, Gauge.GPU_BUSY, percent
        if times := self._cgroups.cpu_times():
            used, throttled = times
            yield from [(0, Gauge.QUOTA_USED, used)] if used else []
            yield 0, Gauge.THROTTLED, throttled
        if self._machine.visits % _SLOW_GAUGE_EVERY == 1:
            left, available = self._cgroups.memory_left(), psutil.virtual_memory().available
            yield 0, Gauge.MEMORY_AVAILABLE, available if left is None else min(left, available)


def in_turn(tids: list[int], most: int, visit: int) -> list[int]:
    """The first, which is usually the main thread, and the next few of the rest."""
    if len(tids) <= most:
        return tids
    return [tids[0], *(tids[1 + (visit * (most - 1) + step) % (len(tids) - 1)] for step in range(most - 1))]


def _portable_gauges(process: psutil.Process) -> Iterator[tuple[int, Gauge, int]]:
    with process.oneshot():
        if process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.ZombieProcess(process.pid)
        yield 0, Gauge.CPU, round(1e9 * sum(process.cpu_times()[:2]))
        yield 0, Gauge.THREADS, process.num_threads()
        yield 0, Gauge.RESIDENT, process.memory_info().rss
        yield 0, Gauge.DESCRIPTORS, process.num_fds()
