"""Picks a loader's one cause: the largest part of the loop's wait names it, or the rules that can."""

import polars as pl

from looptrace.analysis import waits, words
from looptrace.analysis.evidence import LENGTH
from looptrace.analysis.findings.finding import Case, Finding, unknown
from looptrace.analysis.findings.loading import why_loading_is_slow
from looptrace.analysis.replay.advice import WORTHWHILE
from looptrace.analysis.replay.stages import operator_shares
from looptrace.analysis.replay.workload import SPREAD

HARDLY_WAITS = 0.1
FEWEST_BATCHES = 8
_GPU_FULL = 0.95
_NEVER_RESTING = 0.8


def find_cause(case: Case) -> Finding:
    run, largest = case.run, _largest_wait(case)
    restarts = largest == "start-up" and len(run.generations) > 1
    if run.delivered.is_empty():
        return unknown("no batch reached the loop", "The dataset is empty, or the job ended first: see its own output.")
    if run.delivered.height < FEWEST_BATCHES and not (restarts and run.delivered.height > 2):
        return unknown(
            f"only {words.count(run.delivered.height, 'batch')} reached the loop, too few to tell",
            "Trace a few dozen batches or more, for example with --stop-after 200batches.",
        )
    if case.share() < HARDLY_WAITS or _is_only_friction(case, largest):
        return _consumer_bound(case)
    if (run.gpu_busy or 0) >= _GPU_FULL and run.cores.ranks == 1:
        return _gpu_bound(case)
    if run.loader.unreached_workers:
        return unknown(
            "the loop waits for workers that were already running, and were not traced",
            "Use `looptrace run`, or enter trace() before the workers start.",
        )
    return _BY_LARGEST_WAIT[largest](case)


def _is_only_friction(case: Case, largest: str) -> bool:
    """Beside a short step, the fixed costs of taking a batch add up, though none is worth chasing."""
    is_small = case.share() < 2.5 * HARDLY_WAITS and case.share(largest) < 1.5 * HARDLY_WAITS
    return is_small and case.advisor is not None and case.advisor.gain_from_more_workers < WORTHWHILE


def _largest_wait(case: Case) -> str:
    """Hand-off slows down when workers are flat out, but then it is their loading that sets the pace."""
    run, largest = case.run, next(iter(case.waits))
    if largest in ("transfer", "overhead") and (run.workers_busy or 0) > _NEVER_RESTING:
        handing_over = run.of_kind("serialize", "send").select(pl.col("cpu").sum()).item()
        if handing_over < run.worker_fetches.select(LENGTH.sum()).item() / 4:
            return "loading"
    return largest


def _consumer_bound(case: Case) -> Finding:
    run = case.run
    step = (run.seconds - run.waiting.seconds) / run.delivered.height
    one_off = words.when(
        case.one_off_seconds > 0.05 * run.seconds, f", apart from {words.duration(case.one_off_seconds)} of start-up"
    )
    return Finding(
        "consumer-bound",
        f"The loop waited for data {words.percent(case.share())} of the time{one_off}. "
        f"The rest is its own step, {words.duration(step)} a batch.",
        "Leave the loader as it is, and profile the step, for example with torch.profiler.",
        {"wait_fraction": case.share(), "step_seconds": step},
        window=case.typical_stretch,
        reason="the loader keeps up, and the loop's own step is the limit",
    )


def _gpu_bound(case: Case) -> Finding:
    return Finding(
        "consumer-bound",
        f"The loop waited for data {words.percent(case.share())} of the time, but the GPU was "
        f"{words.percent(case.run.gpu_busy or 0)} busy throughout, with work that the loop had queued.",
        "Leave the loader as it is, unless another program was using that GPU, and profile the step.",
        {"wait_fraction": case.share(), "gpu_busy": case.run.gpu_busy},
        window=case.typical_stretch,
        reason="the GPU is kept busy while the loop waits",
    )


def worker_startup(case: Case) -> Finding:
    run = case.run
    epochs, seconds = max(1, len(run.generations)), case.waits["start-up"]
    method, stopping = run.loader.facts.get("start_method"), run.wait_seconds.get(waits.SHUT_DOWN, 0.0)
    init = run.of_kind("worker_init").select(LENGTH.mean()).item() or 0
    ready = run.start_ups.select(LENGTH.mean()).item() or 1
    why, remedy = "", "Longer epochs, or fewer workers, spend less on it."
    if (lazy := run.warm_ups.select(LENGTH.mean()).item() or 0) > ready:
        why = f" A worker's first batch takes {words.duration(lazy / 1e9)} longer than its others."
        remedy = "Whatever can be opened or built once in the main process shortens each start."
    elif init > ready / 2:
        why, remedy = (
            f" worker_init_fn takes {words.duration(init / 1e9)} of it.",
            "Doing less in worker_init_fn shortens each start.",
        )
    elif method in ("spawn", "forkserver"):
        why = f" Under {method}, each worker imports the script again and unpickles the dataset."
        remedy = "Each start is shorter with multiprocessing_context='fork', where that is safe, or fewer imports."
    if run.settings.get("persistent_workers"):
        message = (
            f"Restarting persistent workers' streams takes {words.duration(seconds / run.epochs.height)} an epoch."
        )
        advice = "Do less in the dataset's __iter__ before its first sample, and finish epochs rather than break off."
    else:
        message = f"Each epoch starts {words.count(run.worker_count, 'new worker')} and stops them again, "
        message += f"at a cost of {words.duration(seconds / epochs)}.{why}"
        persist = (
            "Set persistent_workers=True, and keep one DataLoader for all epochs. Workers then keep their first "
            "copy of the dataset, so later changes to it do not reach them. "
        )
        advice = words.when(epochs > 1, persist) + remedy
    first = run.delivered.filter(pl.col("epoch") == run.delivered["epoch"].max())
    return Finding(
        "worker-startup",
        message,
        advice,
        {
            "epochs": epochs,
            "start_method": method,
            "starting_seconds": seconds - stopping,
            "stopping_seconds": stopping,
        },
        seconds,
        (run.epochs["start"][-1], first["wait_end"][0]) if run.epochs["start"][-1] < first["wait_end"][0] else None,
        reason="starting and stopping workers takes the time",
    )


def slow_sampler(case: Case) -> Finding:
    run = case.run
    per_batch = run.of_kind("sampler").select(LENGTH.sum()).item() / 1e9 / run.delivered.height
    return Finding(
        "slow-sampler",
        f"The sampler, {run.loader.facts.get('sampler') or 'which picks the indices'}, takes "
        f"{words.duration(per_batch)} a batch. It runs in the loop's own thread, where no worker can take it on.",
        "Make the sampler cheaper: choose many batches in one vectorised pass, or do the choosing in a "
        "background thread or process.",
        {"sampler_seconds_per_batch": per_batch, "share_of_time": case.share("sampler")},
        case.waits["sampler"],
        case.typical_stretch,
        reason="the sampler, in the main process, is the limit",
        stage="sampler",
    )


def transfer(case: Case) -> Finding:
    run = case.run
    sent = run.of_kind("serialize").drop_nulls("batch")
    size = float(run.delivered.select(pl.col("bytes").mean()).item() or 0)
    tensors = float(sent.select(pl.col("count").mean()).item() or 0)
    part = max(waits.GROUPS["transfer"], key=lambda cause: run.wait_seconds.get(cause, 0.0))
    per_batch = case.waits["transfer"] / run.delivered.height
    parts = words.when(tensors >= 1, f" in {words.count(tensors, 'tensor')}")
    holds = words.when(size, f" A batch is {words.size(size)}{parts}.")
    if run.is_dali:
        advice = "Return less from the source: encoded bytes, or uint8 at the final size, and let operators expand it."
    elif part == waits.PINNING:
        advice = "Pin less: return uint8 and convert on the GPU, or try pin_memory=False."
    elif tensors > 8:
        advice = "Stack the samples into a few tensors in collate_fn: each tensor crosses processes on its own."
    elif tensors < 1 and size > 1e5:
        advice = "Return tensors, which go through shared memory. Arrays and Python objects are pickled through a pipe."
    elif size > 1e6:
        advice = "Send fewer bytes: return uint8 or float16, and convert in the loop."
    else:
        advice = "Raise batch_size: each batch pays this cost, however little it holds."
    return Finding(
        "transfer",
        f"Getting a loaded batch to the loop costs it {words.duration(per_batch)}, most of that in {part}.{holds}",
        advice,
        {"seconds_per_batch": per_batch, "bytes_per_batch": size, "tensors_per_batch": tensors, "largest_part": part},
        case.waits["transfer"],
        case.typical_stretch,
        reason="passing batches to the loop takes longer than loading them",
        stage="transfer",
    )


def serial_source(case: Case) -> Finding:
    run = case.run
    in_loop = run.fetches.filter(pl.col("process") == run.main.id)
    number, seconds = in_loop.group_by("source").agg(LENGTH.sum() / 1e9).sort("end").row(-1)
    source = run.loader.sources[number]
    rewrite = "Rewrite it as a function of SampleInfo with no state, and pass" if source["stateful"] else "Pass"
    return Finding(
        "serial-source",
        f"The source {source['name']} is not parallel, so DALI calls it in the training thread, for "
        f"{words.duration(seconds / run.delivered.height)} a batch. Neither py_num_workers nor num_threads touches it.",
        f"{rewrite} parallel=True to external_source; py_num_workers then applies. "
        + words.when(
            source["stateful"],
            "As it is, parallel=True would give it one worker, which would only overlap it with the step. ",
        )
        + "Workers get their own copy of the source, and must start before CUDA does or use spawn.",
        {"source": source["name"], "share_of_time": case.share("serial source")},
        case.waits["serial source"],
        case.typical_stretch,
        reason="the source runs in the training thread, where no worker setting reaches it",
        remedy=("a parallel source with no state", {SPREAD: True}),
    )


def _operators(case: Case) -> Finding:
    run = case.run
    depth, threads = run.settings["prefetch_queue_depth"], run.settings["num_threads"]
    gain = case.gain({"prefetch_queue_depth": 2}) if depth == 1 else 1.0
    if gain > max(1.2, case.gain({"num_threads": 2 * threads})):
        return Finding(
            "shallow-prefetch",
            "With prefetch_queue_depth=1 the operators start on a batch only when the loop asks for it.",
            "Set the pipeline's prefetch_queue_depth=2, which holds one more batch in memory.",
            {"prefetch_queue_depth": depth, "predicted_gain": gain},
            case.waits["operators"],
            case.typical_stretch,
            reason="the pipeline's queue is too short for operators to work ahead",
        )
    shares = operator_shares(run)
    top = next(iter(shares), None)
    reading = run.of_kind("reader_wait").select(LENGTH.sum()).item() / 1e9 > 0.5 * case.waits["operators"]
    if reading:
        advice = "The reader's one thread waits for storage. Use faster storage, or larger files such as TFRecord."
    elif top == "python_function":
        advice = "python_function runs one sample at a time, under the GIL. Replace it with DALI's own operators, "
        advice += "or move its work into a parallel external_source."
    elif case.advisor is None:
        advice = "Try more num_threads with `looptrace sweep`, or give the operators less to do."
    elif case.gain({"num_threads": 2 * threads}) >= WORTHWHILE:
        advice = f"Raise num_threads from {threads}. With a GPU, device='mixed' moves decoding there."
    else:
        advice = "More num_threads would gain nothing here"
        advice += words.when(run.cores.are_full, ", since the cores are full")
        advice += ". Give the operators less to do: smaller images, or device='mixed' and 'gpu' with a GPU."
    where = words.listing([f"{words.percent(share)} in {name}" for name, share in shares.items() if share >= 0.1], 3)
    return Finding(
        "dali-operators",
        f"The loop spent {words.percent(case.share('operators'))} of its time waiting for DALI's operators, "
        "which run on the num_threads pool and not in Python workers." + words.when(where, f" Their time: {where}."),
        advice,
        {"share_of_time": case.share("operators"), "num_threads": threads, "operators": shares},
        case.waits["operators"],
        case.typical_stretch,
        reason=f"the operators are the limit, {top} most of all" if top else "DALI's operators are the limit",
        stage=top or "operators",
    )


def _overhead(case: Case) -> Finding:
    if case.run.worker_count:
        return transfer(case)
    return unknown(
        "loading takes less time than the library's own work on each batch",
        "Raise batch_size, or slice the data directly if it is already in memory.",
    )


def _unexplained(case: Case) -> Finding:
    return unknown(
        f"nothing that was recorded explains a wait of {words.duration(case.waits['unexplained'])}",
        "See the notes for what could not be traced, and the timeline for where the gaps are.",
    )


_BY_LARGEST_WAIT = {
    "start-up": worker_startup,
    "sampler": slow_sampler,
    "loading": why_loading_is_slow,
    "transfer": transfer,
    "serial source": serial_source,
    "operators": _operators,
    "overhead": _overhead,
    "unexplained": _unexplained,
}


def lesser_causes(case: Case, cause: Finding) -> list[Finding]:
    """Other parts of the wait that cost enough to mention."""
    if cause.id in ("unknown", "consumer-bound"):
        return []
    groups = [group for group in list(case.waits)[1:] if group in ("start-up", "sampler", "serial source")]
    return [_BY_LARGEST_WAIT[group](case) for group in groups if case.share(group) >= 1.5 * HARDLY_WAITS]
