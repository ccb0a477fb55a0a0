"""How busy each stage of a loader was: the figures under the verdict. All are shares of the loader's time."""

import polars as pl

from looptrace import words
from looptrace.profile.evidence import StageFigures
from looptrace.read.intervals import Intervals
from looptrace.reduce import device, gaps, utilisation
from looptrace.reduce.sums import BLOCKED, LENGTH, share_of
from looptrace.reduce.trace import LoaderTrace

_WORTH_A_LINE = 0.1


def describe_stages(loader: LoaderTrace) -> list[StageFigures]:
    if not loader.passes.seconds:
        return []
    stages = [
        None if loader.facts.get("stream") else _per_batch(loader, "sampler", loader.of_kind("sampler"), _WORTH_A_LINE),
        _workers(loader),
        *(_other(loader, *part) for part in loader.other_loading()),
        _operators(loader),
        _receiving(loader),
        _per_batch(loader, "pinning", loader.of_kind("pin"), _WORTH_A_LINE),
        _per_batch(loader, "the loop's step", _steps(loader), 0, follows_its_batch=True),
    ]
    return [stage for stage in (*stages, _gpu(loader)) if stage]


def _steps(loader: LoaderTrace) -> pl.DataFrame:
    """Without the calls to other loaders that they hold."""
    steps = Intervals.of(loader.of_kind("step"))
    for other in loader.beside:
        steps -= other.waiting
    return pl.DataFrame({"start": steps.start, "end": steps.end})


def _gpu(loader: LoaderTrace) -> StageFigures | None:
    by_nvml, steps = device.utilisation(loader), loader.of_kind("device_step")
    if not device.is_timed_on_the_device(loader):
        return None if by_nvml is None else _stage("the GPU", 1, by_nvml, None, "as NVML reports it")
    fed = 1 - loader.whole_seconds(device.starved(loader) & loader.passes) / loader.whole_passes.seconds
    step = float(steps.select(pl.col("value").median()).item()) / 1e9
    detail = f"{words.duration(step)} a batch" + (f"; NVML reports {words.percent(by_nvml)}" if by_nvml else "")
    return _stage("the step, on the GPU", 1, fed, step * loader.delivered.height / max(1, loader.samples), detail)


def _stage(name: str, count: int, busy: float | None, seconds_per_sample: float | None, detail: str) -> StageFigures:
    milliseconds = None if seconds_per_sample is None else seconds_per_sample * 1e3
    return StageFigures(name=name, count=count, busy=busy and min(busy, 1.0), ms_per_sample=milliseconds, detail=detail)


def _busy(loader: LoaderTrace, spans: pl.DataFrame) -> float:
    return loader.whole_seconds(Intervals.of(spans) & loader.passes) / loader.whole_passes.seconds


def _per_batch(
    loader: LoaderTrace, name: str, spans: pl.DataFrame, least_busy: float, follows_its_batch: bool = False
) -> StageFigures | None:
    if spans.is_empty() or not loader.samples or (busy := _busy(loader, spans)) < least_busy:
        return None
    working, time = Intervals.of(spans), loader.passes - loader.warm_up
    time = time if (working & time).seconds else loader.passes
    deliveries = loader.delivered["wait_end"] + int(follows_its_batch)  # `holds` looks at the nanosecond before
    batches = float(time.holds(deliveries) @ loader.delivered["weight"].to_numpy())
    each = loader.capture.stretches.seconds(working & time) / max(1.0, batches)
    at_first = (working & (loader.passes - time)).seconds
    warming = words.when(
        at_first > 0.2 * busy * loader.whole_passes.seconds, f", after {words.duration(at_first)} of warming up"
    )
    per_sample = each * loader.delivered.height / loader.samples
    return _stage(name, 1, busy, per_sample, f"{words.duration(each)} a batch{warming}")


def _receiving(loader: LoaderTrace) -> StageFigures | None:
    """For each tensor the loop asks the worker for its shared memory, and a busy worker is slow to answer."""
    receipts = loader.of_kind("receive")
    stage = _per_batch(loader, "receiving", receipts, 2 * _WORTH_A_LINE)
    if stage and not gaps.in_cores(loader) and share_of(receipts, BLOCKED) > 0.7:
        stage.detail += ", mostly waiting for the worker to answer"
    return stage


def _workers(loader: LoaderTrace) -> StageFigures | None:
    has_state = not loader.model.deals_batches and any(
        stage.shards for stage in loader.model.graph
    )  # so fewer are started
    count = min(loader.model.worker_count, len(loader.workers)) if has_state else loader.model.worker_count
    busy = utilisation.busy(loader, utilisation.of_workers(loader), loader.passes) / max(1, count)
    return _loading(loader, words.count(count, loader.model.phrases["worker"]), count, busy, loader.worker_fetches)


def _other(loader: LoaderTrace, name: str, threads: int, fetches: pl.DataFrame) -> StageFigures | None:
    busy = (
        float((loader.passes.inside(fetches) * fetches["weight"]).sum()) / 1e9 / loader.whole_passes.seconds / threads
    )
    return _loading(loader, name, threads, busy, fetches)


def _loading(
    loader: LoaderTrace, name: str, count: int, busy: float | None, fetches: pl.DataFrame
) -> StageFigures | None:
    if (per_sample := loader.seconds_per_sample(fetches)) is None:
        return None
    states = {"on the CPU": pl.col("cpu"), "waiting for a core": pl.col("queued"), "blocked": BLOCKED}
    shares = {label: share_of(fetches, part) for label, part in states.items()}
    if fetches is loader.worker_fetches and loader.gil_waited:
        shares["waiting for the GIL"] = shares["blocked"] * loader.gil_waited
        shares["blocked"] *= 1 - loader.gil_waited
    parts = [
        f"{words.percent(share)} {label}" for label, share in gaps.as_seen(loader, shares).items() if share >= 0.15
    ]
    collating = loader.collate_share
    inside = {name: share * (1 - collating) for name, share in loader.transform_shares.items()}
    inside[loader.model.phrases["collate"]] = collating
    largest = sorted((part for part in inside if inside[part] >= 0.15), key=lambda part: -inside[part])[:3]
    detail = f"{words.duration(per_sample)} a sample: {', '.join(parts)}"
    helpers = share_of(fetches, pl.col("process_cpu") - pl.col("cpu")) * loader.loads_alone
    detail += words.when(helpers >= 0.5, f", while its helper threads use {words.count(helpers, 'core')}")
    if largest:
        detail += "; " + ", ".join(words.share_in(inside[part], part) for part in largest)
    return _stage(name, count, busy, per_sample, detail)


def _operators(loader: LoaderTrace) -> StageFigures | None:
    if not (loader.model.has_role("operators") and (setting := loader.model.setting("threads")) and loader.samples):
        return None
    threads, runs, pool = (
        loader.settings[setting.name],
        loader.of_kind("operator"),
        utilisation.of_operator_threads(loader),
    )
    busy = utilisation.busy(loader, pool, loader.passes) / threads if pool else None
    name = words.count(threads, "operator thread")
    if runs.is_empty():
        return _stage(name, threads, busy, None, "operators were not traced")
    fed = max(
        loader.samples,
        loader.of_kind("feed").filter(pl.col("outcome") == "done").height * loader.settings["batch_size"],
    )
    per_sample = loader.of_kind("operator", "operator_setup").select(LENGTH.sum()).item() / 1e9 / fed
    shares = [f"{words.percent(share)} in {op}" for op, share in loader.operator_shares.items() if share >= 0.1]
    on_host = words.when((runs["stage"] != "cpu").any(), " (host-side time)")
    return _stage(
        name, threads, busy, per_sample, f"{words.duration(per_sample)} a sample{on_host}: {', '.join(shares[:3])}"
    )
