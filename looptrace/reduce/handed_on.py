"""Charges the time that a loading thread waits for others to the lines that those others run.

The total stays the loading threads' own time, so that shares add up to a sample. Waits are shared out in proportion
over the whole run, and not moment by moment, because threads that wait are sampled in only a few of the rounds.
"""

import re
from collections.abc import Iterable

import polars as pl

from looptrace.format.kernel import SLEEP
from looptrace.read.intervals import Intervals
from looptrace.read.origins import Frame
from looptrace.reduce.calls import Call, calls_of, commonest, seconds
from looptrace.reduce.trace import LoaderTrace

THREAD, PROCESS = "on another thread", "in another process"

_STAGES = ("sample", "collate")
_HELPING = ("thread", "thread_task")  # the kinds of span for work that a sample gave to another thread
_ENOUGH = 0.5  # Helpers that were busy for this share of a wait account for all of it, given the sampling error.

# These match a frame's "FILE NAME", where NAME has no class.
_PARKED = re.compile(
    r"/threading\.py (wait|wait_for|join|_wait_for_tstate_lock|acquire|__enter__)$|/queue\.py (get|put)$"
    r"|/selectors\.py select$|/concurrent/futures/(_base\.py (result|__enter__)|thread\.py _worker)$"
    r"|/multiprocess(ing)?/(connection\.py (_recv|_send|wait)|synchronize\.py \w+|queues\.py (get|put)"
    r"|popen_fork\.py (poll|wait))$|/joblib/parallel\.py _retrieve$"
)
_HANDS_ON = re.compile(
    r"/(concurrent/futures/\w+|queue|multiprocess(ing)?/(pool|queues)|joblib/parallel)\.py "
    r"|/(threading|multiprocess(ing)?/process)\.py join$"
)
_OUTSIDE = re.compile(r"/(subprocess|multiprocess(ing)?/managers)\.py ")  # the call is the cost, whoever serves it
_POOL = re.compile(
    r"/concurrent/futures/thread\.py run$|/multiprocess(ing)?/pool\.py (worker|(star)?mapstar)$"
    r"|/(concurrent/futures/process|loky/process_executor)\.py _process_(worker|chunk)$"
)


def charged_to_the_work(loader: LoaderTrace, stacks: pl.DataFrame) -> list[Call]:
    """`stacks` are the loader's, each with a `role`."""
    capture, is_loading = loader.capture, pl.col("stage").is_in(_STAGES)
    kind = pl.lit(capture.spans["kind"]).gather(pl.when(pl.col("span") >= 0).then("span"))
    is_helping = is_loading & kind.is_in(_HELPING).fill_null(False)
    loading = stacks.filter(is_loading & ~is_helping)
    calls, rest = calls_of(capture, loading), calls_of(capture, stacks.filter(~is_loading))
    if not any(_is_waiting(call) or call.state == "waiting-for-gil" for call in calls):
        return calls + rest
    fetching = Intervals.of(loader.of_kind("fetch"))

    def meanwhile(some: pl.DataFrame) -> pl.DataFrame:
        return some.filter(fetching.holds(some["time"]))

    processes = set(loading["process"].unique())
    others = meanwhile(loader.run_stacks().filter(pl.col("stage").is_in(["idle", "step"])))
    near, is_idle = others.filter(pl.col("process").is_in(processes)), pl.col("stage") == "idle"
    far = others.filter(is_idle, pl.col("process").is_in(_descendants(loader, processes)))
    tied, threads, children = (
        calls_of(capture, some.with_columns(stage=pl.lit("sample"), role=pl.lit("")))
        for some in (meanwhile(stacks.filter(is_helping)), near.filter(is_idle), far)
    )
    stepping = float(near.filter(stage="step", state="running")["weight"].sum()) / 1e9
    peers = loading.select("process", "tid").n_unique() / len(processes) - 1
    return shared_out(calls, tied, threads, children, peers, stepping) + rest


def shared_out(
    calls: list[Call], tied: list[Call], threads: list[Call], children: list[Call], peers: float, stepping: float
) -> list[Call]:
    """`calls` are of the threads that load, each of which has `peers` like it in its process.

    The rest were seen while those loaded: threads that are `tied` to a sample by a span, their processes' other
    `threads`, their `children`, and for `stepping` seconds the loop's own step.
    """
    waits = [call for call in calls if _is_waiting(call)]
    stuck = [call for call in calls if call.state == "waiting-for-gil" and not _is_waiting(call)]
    working = [call for call in calls if call.state != "waiting-for-gil" and not _is_waiting(call)]
    busy = _at_work(threads, THREAD)
    in_pools = [call for call in _at_work(children, PROCESS) if _shows(_POOL, call.frames)]
    helpers = _at_work(tied, THREAD) + _awaited(busy, waits) + _awaited(in_pools, waits)
    holders = [call for call in _at_work(tied, THREAD) + busy if call.is_ready]

    waited, helped = seconds(waits), seconds(helpers)
    followed = waited if helped >= _ENOUGH * waited else helped
    held = seconds(holders) + stepping + seconds(call for call in working if call.is_ready and peers)
    per_second = min(seconds(stuck) / held, 2 * (1 + peers)) if held else 0.0  # that a thread held the GIL
    blamed = per_second * (held - stepping)

    like = commonest(waits + stuck, lambda call: (call.stage, call.role))
    shares = [*((call, followed / helped) for call in helpers), *((call, per_second) for call in holders)]
    taken_on = [_taken_on(call, factor, *like) for call, factor in shares if factor]
    if any(call.is_ready for call in taken_on):  # These, and no C library's threads, are where the helpers' CPU went.
        working, waits = ([x._replace(time=x.time._replace(beside_helpers=0)) for x in y] for y in (working, waits))
    # A pool's task that is written in C has no frames, so the line that gave it to the pool must stand for it.
    has_bare_tasks = any(_shows(_POOL, call.frames[-1:]) and not _is_parked(call) for call in tied + threads + children)
    unexplained = [x._replace(lead=None) if _shows(_HANDS_ON, x.beneath) and not has_bare_tasks else x for x in waits]
    return [
        *(_delaying(call, per_second) if call.is_ready and peers else call for call in working),
        *taken_on,
        *_less(unexplained, followed),
        *_less([call._replace(lead=None) for call in stuck], blamed),
    ]


def _shows(pattern: re.Pattern[str], frames: Iterable[Frame]) -> bool:
    return any(pattern.search(f"{frame.file} {frame.name}") for frame in frames)


def _is_parked(call: Call) -> bool:
    """In any state, since a thread that has been woken stays there until it gets the GIL and a core."""
    return _shows(_PARKED, call.frames[-1:])


def _is_waiting(call: Call) -> bool:
    return _is_parked(call) and not _shows(_OUTSIDE, call.beneath)


def _at_work(calls: list[Call], runs_on: str) -> list[Call]:
    """Those that have a line to charge. Their own waits for the GIL go to those of them that were running."""
    calls = [
        call._replace(runs_on=runs_on)
        for call in calls
        if call.lead is not None and (call.frame.is_a_librarys_work or not call.frame.package) and not _is_waiting(call)
    ]
    stuck, ready = seconds(x for x in calls if x.state == "waiting-for-gil"), seconds(x for x in calls if x.is_ready)
    return [
        _delaying(call, stuck / ready) if call.is_ready else call for call in calls if call.state != "waiting-for-gil"
    ]


def _awaited(calls: list[Call], waits: list[Call]) -> list[Call]:
    """Of threads that no span ties to a sample. A job also has threads that log, upload or send a heartbeat."""
    waiting = [frame for wait in waits if wait.lead is not None for frame in wait.frames[wait.lead :]]
    packages = {None} | {frame.package for frame in waiting} if waits else set()
    is_handed_on = _shows(_HANDS_ON, set(waiting))
    calls = [x for x in calls if x.frame.package in packages or (is_handed_on and _shows(_POOL, x.frames))]
    evident = [call for call in calls if call.blocked_on != SLEEP or _shows(_POOL, call.frames)]
    if not is_handed_on or seconds(evident) >= _ENOUGH * seconds(waits):
        return evident
    files = {frame.file for frame in waiting}
    return evident + [
        x for x in calls if x.blocked_on == SLEEP and x.frame.file in files and not _shows(_POOL, x.frames)
    ]


def _taken_on(call: Call, factor: float, stage: str, role: str) -> Call:
    """To the thread that loads, this is time blocked, whatever its helper was doing."""
    time = call.time.times(factor)
    return call._replace(stage=stage, role=role, time=time._replace(ready=0, beside_helpers=time.ready))


def _delaying(call: Call, per_second: float) -> Call:
    """With the time for which it kept other threads from the GIL."""
    longer = call.time.times(1 + per_second)
    return call._replace(time=longer._replace(ready=call.time.ready, beside_helpers=call.time.beside_helpers))


def _less(calls: list[Call], taken: float) -> list[Call]:
    left = 1 - taken / (seconds(calls) or 1)
    return [call._replace(time=call.time.times(left)) for call in calls if left > 1e-6]


def _descendants(loader: LoaderTrace, of: set[int]) -> set[int]:
    """Other than loaders' own workers."""
    processes, found = loader.capture.processes, set[int]()
    others = [process for process in processes if process.role == "other"]
    parents = {(processes[number].host, processes[number].pid) for number in of}
    while children := [x for x in others if (x.host, x.parent) in parents and x.id not in found]:
        found |= {child.id for child in children}
        parents = {(child.host, child.pid) for child in children}
    return found
