"""How busy each stage of a loader was: the figures under the verdict."""

from typing import Any

import polars as pl

from looptrace.analysis import gaps, lives, words
from looptrace.analysis.evidence import BLOCKED, LENGTH
from looptrace.analysis.intervals import Intervals, total
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.stages import operator_shares

_WORTH_A_LINE = 0.1

Stage = dict[str, Any]


def describe_stages(run: Measurements) -> list[Stage]:
    if not run.working_time.seconds:
        return []
    in_loop = run.fetches.filter(pl.col("process") == run.main.id)
    stages = [
        _per_batch(run, "sampler", run.of_kind("sampler"), _WORTH_A_LINE),
        _workers(run),
        _loading(
            run, "source, in the loop" if run.is_dali else "loading, in the loop", 1, _busy(run, in_loop), in_loop
        ),
        _operators(run),
        _per_batch(run, "receiving", run.of_kind("receive"), 2 * _WORTH_A_LINE),
        _per_batch(run, "pinning", run.of_kind("pin"), _WORTH_A_LINE),
        _per_batch(run, "the loop's step", run.of_kind("step"), 0),
    ]
    return [stage for stage in (*stages, _gpu(run)) if stage]


def _gpu(run: Measurements) -> Stage | None:
    return None if run.gpu_busy is None else _stage("the GPU", 1, run.gpu_busy, None, "as NVML reports it")


def _stage(name: str, count: int, busy: float | None, seconds_per_sample: float | None, detail: str) -> Stage:
    milliseconds = None if seconds_per_sample is None else seconds_per_sample * 1e3
    return {
        "name": name,
        "count": count,
        "busy": busy and min(busy, 1.0),
        "ms_per_sample": milliseconds,
        "detail": detail,
    }


def _busy(run: Measurements, spans: pl.DataFrame) -> float:
    return (Intervals.of(spans) & run.working_time).seconds / run.working_time.seconds


def _per_batch(run: Measurements, name: str, spans: pl.DataFrame, least_busy: float) -> Stage | None:
    if spans.is_empty() or not run.samples or (busy := _busy(run, spans)) < least_busy:
        return None
    seconds = spans.select(LENGTH.sum()).item() / 1e9
    return _stage(name, 1, busy, seconds / run.samples, f"{words.duration(seconds / run.delivered.height)} a batch")


def _workers(run: Measurements) -> Stage | None:
    name = words.count(run.worker_count, "Python worker" if run.is_dali else "worker")
    return _loading(run, name, run.worker_count, run.workers_busy, run.worker_fetches)


def _loading(run: Measurements, name: str, count: int, busy: float | None, fetches: pl.DataFrame) -> Stage | None:
    if (per_sample := run.seconds_per_sample(fetches)) is None:
        return None
    shares = fetches.select(
        (part.sum() / LENGTH.sum()).fill_nan(0).alias(label)
        for label, part in (
            ("on the CPU", pl.col("cpu")),
            ("waiting for a core", pl.col("queued")),
            ("blocked", BLOCKED),
        )
    ).row(0, named=True)
    parts = [f"{words.percent(share)} {label}" for label, share in gaps.as_seen(run, shares).items() if share >= 0.15]
    collating = fetches.select((pl.col("end") - pl.col("collate_start")).sum() / LENGTH.sum()).item() or 0
    inside = {name: share * (1 - collating) for name, share in run.transform_shares.items()}
    inside["collate_fn"] = collating
    largest = sorted((part for part in inside if inside[part] >= 0.15), key=lambda part: -inside[part])[:3]
    detail = f"{words.duration(per_sample)} a sample: {', '.join(parts)}"
    if largest:
        detail += "; " + ", ".join(f"{words.percent(inside[part])} in {part}" for part in largest)
    return _stage(name, count, busy, per_sample, detail)


def _operators(run: Measurements) -> Stage | None:
    if not run.is_dali or not run.samples:
        return None
    threads, runs = run.settings["num_threads"], run.of_kind("operator")
    states = total(life.during(run.working_time) for life in run.pool_lives)
    busy = lives.working(states) / run.working_time.seconds / threads if states else None
    name = words.count(threads, "operator thread")
    if runs.is_empty():
        return _stage(name, threads, busy, None, "operators were not traced")
    fed = max(run.samples, run.of_kind("feed").filter(pl.col("outcome") == "done").height * run.settings["batch_size"])
    per_sample = run.of_kind("operator", "operator_setup").select(LENGTH.sum()).item() / 1e9 / fed
    shares = [f"{words.percent(share)} in {op}" for op, share in operator_shares(run).items() if share >= 0.1]
    on_host = words.when((runs["stage"] != "cpu").any(), " (host-side time)")
    return _stage(
        name, threads, busy, per_sample, f"{words.duration(per_sample)} a sample{on_host}: {', '.join(shares[:3])}"
    )
