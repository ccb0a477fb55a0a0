"""Causes that lie in the loop's own process, where no worker can take them on."""

import polars as pl

from looptrace import words
from looptrace.analysis.accounting import PINNING, ROLES, recurring_waits, wait_seconds, wait_share
from looptrace.analysis.changes import Change
from looptrace.analysis.device import is_timed_on_the_device, utilisation
from looptrace.analysis.feeding import seconds_feeding
from looptrace.analysis.finding import Finding, typical_stretch
from looptrace.analysis.hotspots import hotspots_of, stands_out
from looptrace.analysis.levers import HARDLY_WAITS
from looptrace.analysis.machine import cores_of
from looptrace.analysis.memory import bytes_per_batch
from looptrace.analysis.search import WORTHWHILE, Search
from looptrace.analysis.simulate import Replay
from looptrace.model.trace import LENGTH, LoaderTrace, seconds_in


def _recurring_batches(loader: LoaderTrace) -> int:
    return max(1, int(loader.recurring.holds(loader.delivered["wait_end"].to_numpy()).sum()))


def consumer_bound(loader: LoaderTrace, replay: Replay | None) -> Finding:
    share, warm_up = wait_share(loader), loader.seconds - loader.recurring.seconds
    step = (1 - share) * loader.recurring.seconds / _recurring_batches(loader)
    the = f"Leaving out {words.duration(warm_up)} of warm-up, the" if warm_up > 0.01 * loader.seconds else "The"
    rest, reason = "The rest is the loop's own step.", "the loop's own step is the limit"
    advice = f"The loader is fast enough: {_about_the_step(loader)}."
    waited = f"{the} loop waited for this loader {words.percent(share)} of the time."
    if is_timed_on_the_device(loader):
        on_host = (loader.waiting & loader.recurring).seconds / loader.recurring.seconds
        waited = f"{the} GPU sat idle for this loader {words.percent(share)} of the time."
        waited += words.when(
            on_host > share + HARDLY_WAITS,
            f" The host waited {words.percent(on_host)}, but the GPU had work queued meanwhile.",
        )
    if slower := [
        other.name for other in (replay.partners(loader) if replay else ()) if wait_share(other) > HARDLY_WAITS
    ]:
        rest, reason = f"It also waits for {words.listing(slower)}.", f"the loop waits for {slower[0]}"
        advice = f"This loader is fast enough: see {slower[0]}."
    return Finding(
        "consumer-bound",
        f"{waited} {rest}",
        advice,
        {"wait_fraction": share, "step_seconds": step},
        window=typical_stretch(loader),
        reason=f"the loader keeps up, and {reason}",
    )


def _about_the_step(loader: LoaderTrace) -> str:
    """With a GPU, the step's costliest line is only where the host happens to wait for it."""
    has_gpu = is_timed_on_the_device(loader) or utilisation(loader) is not None
    lines = [each for each in hotspots_of(loader, None) if each["stage"] == "step" and stands_out(each)]
    if has_gpu or not lines:
        return loader.phrases["profile the step"]
    return f"speed up the step, starting with its costliest line, {lines[0]['place']}"


def gpu_bound(loader: LoaderTrace) -> Finding:
    return Finding(
        "consumer-bound",
        f"The loop waited for data {words.percent(wait_share(loader))} of the time, but the GPU was "
        f"{words.percent(utilisation(loader) or 0)} busy throughout, with work that the loop had queued.",
        "Unless another program was using that GPU, the loader is fast enough: profile the step.",
        {"wait_fraction": wait_share(loader), "gpu_busy": utilisation(loader)},
        window=typical_stretch(loader),
        reason="the GPU is kept busy while the loop waits",
    )


def _seconds_an_epoch(loader: LoaderTrace, name: str) -> float:
    work = loader.records[name].work
    return 0.0 if isinstance(work, pl.DataFrame) else sum(work)


def epoch_setup(loader: LoaderTrace, _: Replay | None) -> Finding:
    seconds = _seconds_an_epoch(loader, "prepare")
    return Finding(
        "epoch-setup",
        f"Starting an epoch takes {words.duration(seconds)} in the loop's own thread, before any sample is asked for.",
        loader.phrases["setup"],
        {"seconds_per_epoch": seconds, "epochs": loader.epochs.height},
        reason=f"setting up the {loader.phrases['dataset']} for each epoch takes the time",
    )


def slow_sampler(loader: LoaderTrace, _: Replay | None) -> Finding:
    whole, draw = seconds_in(loader.of_kind("sampler")), _seconds_an_epoch(loader, "draw")
    per_batch = max(0.0, whole - draw * loader.epochs.height) / loader.delivered.height
    cost = f"{words.duration(per_batch)} a batch"
    advice = "Make the sampler cheaper, for example by choosing many batches in one vectorised pass."
    if draw * loader.epochs.height > whole / 2:
        cost = f"{words.duration(draw)} once in each epoch, to draw its order"
        advice = "Draw fewer indices, draw them a part at a time as they are needed, or use longer epochs."
    return Finding(
        "slow-sampler",
        f"The sampler, {loader.facts.get('sampler') or 'which picks the indices'}, takes {cost}. "
        "It runs in the loop's own thread, where no worker can take it on.",
        advice,
        {
            "sampler_seconds_per_batch": per_batch,
            "seconds_per_epoch": draw,
            "share_of_time": wait_share(loader, "sampler"),
        },
        reason="the sampler, in the main process, is the limit",
        slow_part="sampler",
    )


def transfer(loader: LoaderTrace, _: Replay | None) -> Finding:
    size, waits = bytes_per_batch(loader), wait_seconds(loader, loader.recurring)
    tensors = float(loader.of_kind("serialize").drop_nulls("batch").select(pl.col("count").mean()).item() or 0)
    part = max(ROLES["transfer"], key=lambda cause: waits.get(cause, 0.0))
    per_batch = recurring_waits(loader)["transfer"] / _recurring_batches(loader)
    parts = words.when(tensors >= 1, f" in {words.count(tensors, 'tensor')}")
    remedies = {
        loader.phrases.get("send less"): "send less" in loader.phrases,
        loader.phrases.get("pin less"): part == PINNING,
        f"Stack the samples into a few tensors in {loader.phrases['collate']}: each crosses processes alone.": tensors
        > 8,
        "Return tensors, which go through shared memory. Other objects go through a pipe.": tensors < 1 and size > 1e5,
        "Send fewer bytes: return the smallest type that holds the data, and convert it in the loop.": size > 1e6,
        f"{loader.larger_batches}: each batch pays this cost, however little it holds.": True,
    }
    return Finding(
        "transfer",
        f"Getting a loaded batch to the loop costs it {words.duration(per_batch)}, most of that in {part}."
        + words.when(size, f" A batch is {words.size(size)}{parts}."),
        next(remedy for remedy, applies in remedies.items() if remedy and applies),
        {"seconds_per_batch": per_batch, "bytes_per_batch": size, "tensors_per_batch": tensors, "largest_part": part},
        reason="passing batches to the loop takes longer than loading them",
        slow_part="transfer",
    )


def serial_source(loader: LoaderTrace, _: Replay | None) -> Finding:
    in_loop, share, rewrite = loader.fetches.filter(pl.col("worker_id").is_null()), wait_share(loader, "source"), None
    by_hand = seconds_feeding(loader)
    if in_loop.height and seconds_in(in_loop) > by_hand:
        number, seconds = in_loop.group_by("source").agg(LENGTH.sum() / 1e9).sort("end").row(-1)
        name = loader.record.sources[number]["name"]
        what = f"The source {name} is not parallel, so it is called"
        rewrite = (loader.phrases["spread"], Change(reliefs=("shards",))) if "spread" in loader.phrases else None
    else:
        name = next((note["how"] for note in loader.noted("fed-by-hand")), loader.phrases["feeding hook"])
        what, seconds = (
            f"Part of the step is loading: the script reads each batch for {name}()",
            by_hand + share * loader.seconds,
        )
    thread = loader.phrases["source's thread"]
    return Finding(
        "serial-source",
        f"{what} in {thread}, for {words.duration(seconds / loader.delivered.height)} a batch. "
        "No number of workers or threads touches it.",
        loader.phrases["parallel"],
        {"source": name, "share_of_time": share + by_hand / loader.seconds},
        reason=f"loading runs in {thread}, where no worker setting reaches it",
        rewrite=rewrite,
    )


def operators(loader: LoaderTrace, replay: Replay | None) -> Finding:
    shares, setting = loader.operator_shares, loader.setting("threads")
    assert setting
    top, threads = next(iter(shares), None), loader.settings[setting.name]
    offload = words.when((loader.of_kind("operator")["stage"] == "cpu").all(), f" {loader.phrases['offload']}")
    if seconds_in(loader.of_kind("reader_wait")) > 0.5 * recurring_waits(loader)["operators"]:
        advice = loader.phrases["reader"]
    elif f"operator {top}" in loader.phrases:
        advice = loader.phrases[f"operator {top}"]
    elif replay is None:
        advice = f"Try more {setting.name} with `looptrace sweep`, or give the operators less to do."
    elif Search(replay, loader, steady=True).gain({setting.name: 2 * threads}) >= WORTHWHILE:
        advice = f"Raise {setting.name} from {threads}.{offload}"
    else:
        advice = (
            f"More {setting.name} would gain nothing{words.when(cores_of(loader).are_full, ': the cores are full')}"
        )
        advice += f". Give the operators less to do.{offload}"
    where = words.listing([f"{words.percent(share)} in {name}" for name, share in shares.items() if share >= 0.1], 3)
    share = wait_share(loader, "operators")
    return Finding(
        loader.phrases["operators"],
        f"Once running, the loop spent {words.percent(share)} of its time waiting for {loader.phrases['library']}'s "
        f"operators, which run on the {setting.name} pool and not in Python workers."
        + words.when(where, f" Their time: {where}."),
        advice,
        {"share_of_time": share, setting.name: threads, "operators": shares},
        reason=f"the operators are the limit{words.when(top, f', {top} most of all')}",
        slow_part=top or "operators",
    )
