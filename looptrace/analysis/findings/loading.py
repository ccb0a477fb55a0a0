"""The loop waits for batches to be loaded. Why are the workers not keeping up?

The rules are tried in order, so a specific cause beats a general one. Each asks where the workers' time went.
"""

import polars as pl

from looptrace.analysis import gaps, lives, words
from looptrace.analysis.evidence import BLOCKED, LENGTH
from looptrace.analysis.findings.finding import Case, Finding, unknown
from looptrace.analysis.intervals import Intervals, total
from looptrace.analysis.replay.advice import WORTHWHILE
from looptrace.analysis.replay.predictor import Settings
from looptrace.analysis.replay.workload import SPREAD

_CONFINING_LAUNCHERS = {"taskset", "numactl", "srun", "mpirun"}
_MOSTLY_IDLE = 0.2
"""Workers that idle this much, while the loop waits for them, are being held back."""


def why_loading_is_slow(case: Case) -> Finding:
    if gap := gaps.in_cores(case.run):
        return _from_cpu_time_alone(case) or unknown(*gap)
    rules = (_oversubscribed, _restricted, _saturated, _shared_resource, _idle, _stragglers, _shallow)
    return next((finding for rule in rules if (finding := rule(case))), None) or _too_few(case)


def _from_cpu_time_alone(case: Case) -> Finding | None:
    """The causes that hold whatever loading was waiting for when it was off the CPU."""
    cores = case.run.cores
    if cores.loading + cores.helpers < 0.75 * cores.allowed:
        return _idle(case)
    return _oversubscribed(case) or _restricted(case) or (_saturated(case) if cores.are_full else None)


def _finding(case: Case, id: str, reason: str, message: str, advice: str, **evidence: object) -> Finding:
    run, cores = case.run, case.run.cores
    stage = "sample" if id in ("cpu-saturated", "shared-resource") else None
    lifted = cores.given if cores.allowed < cores.given else cores.machine
    remedies: dict[str, tuple[str, Settings]] = {
        "cpu-restricted": (f"all {lifted:g} cores", {"cores": lifted}),
        "idle-workers": ("a source with no state" if run.is_dali else "even shards for all workers", {SPREAD: True}),
    }
    window, remedy = case.typical_stretch, remedies.get(id)
    return Finding(id, message, advice, evidence, case.waits["loading"], window, reason, stage, remedy)


def _oversubscribed(case: Case) -> Finding | None:
    run, cores = case.run, case.run.cores
    threads = cores.compute_threads * run.worker_count * cores.ranks
    computing = cores.loading + cores.helpers
    if (
        cores.helpers < 0.25 * computing
        or threads < 1.5 * cores.allowed
        or computing * cores.ranks < 0.6 * cores.allowed
    ):
        return None
    each = max(1, int(cores.allowed // (run.worker_count * cores.ranks)))
    declared = max(worker.compute_threads or 1 for worker in run.workers)
    culprit = (
        f"Something calls torch.set_num_threads({declared}) in the workers; make it {each}."
        if declared > each
        else f"Limit each worker to {words.count(each, 'thread')}: OMP_NUM_THREADS={each}, OPENBLAS_NUM_THREADS={each} "
        f"and MKL_NUM_THREADS={each} in the environment, or cv2.setNumThreads({each}) in worker_init_fn."
    )
    return _finding(
        case,
        "thread-oversubscription",
        "thread pools inside the workers already fight over the cores",
        f"Each of {words.count(run.worker_count, 'worker')} runs about {words.count(cores.compute_threads, 'thread')}, "
        f"on {words.count(cores.allowed, 'core')} in all. The extra threads use "
        f"{words.percent(cores.helpers / computing)} of the workers' CPU time.",
        culprit,
        threads_per_worker=cores.compute_threads,
        cores=cores.allowed,
        helper_cores=cores.helpers,
    )


def _restricted(case: Case) -> Finding | None:
    run, cores = case.run, case.run.cores
    is_narrowed = cores.allowed < cores.given
    used = cores.loading + cores.helpers if is_narrowed else cores.given - cores.free
    if cores.allowed >= cores.machine or used < 0.8 * cores.allowed:
        return None
    is_launchers_doing = bool(_CONFINING_LAUNCHERS & set(run.capture.job.get("command") or ()))
    if is_narrowed and not is_launchers_doing:
        in_main = len(run.main.cores or ()) <= cores.allowed
        who = f"The job was given {words.count(cores.given, 'core')}, and narrowed "
        who += "its main process, which workers inherit." if in_main else "its workers itself."
        advice = "Find the call to sched_setaffinity, or the library that makes it (OMP_PROC_BIND, KMP_AFFINITY), or "
        advice += "undo it in worker_init_fn with os.sched_setaffinity(0, range(os.cpu_count()))."
    elif cores.has_quota:
        who, advice = "That is the cgroup quota that the job was given.", "Raise the container's CPU limit."
    else:
        who = "That is the affinity that the job was given."
        advice = "Ask the scheduler or launcher for more cores (--cpus-per-task, --cpuset-cpus, taskset)."
    return _finding(
        case,
        "cpu-restricted",
        f"the workers are held to {words.number(cores.allowed)} of the machine's {cores.machine} cores",
        f"Loading may use {words.count(cores.allowed, 'core')} of {cores.machine}, and keeps "
        f"{words.percent(min(1.0, used / cores.allowed))} of that busy. {who}",
        advice,
        allowed_cores=cores.allowed,
        given_cores=cores.given,
        machine_cores=cores.machine,
        narrowed_by_job=is_narrowed and not is_launchers_doing,
    )


def _saturated(case: Case) -> Finding | None:
    run, cores = case.run, case.run.cores
    blocked = run.fetches.select(BLOCKED.sum() / LENGTH.sum()).item() or 0
    # Full cores limit only workers that need them, which the replay can tell from those that mostly sleep.
    if cores.are_full:
        is_limit = blocked < 0.5 or case.gain({"cores": 2 * cores.given}) >= WORTHWHILE or not _more_workers_help(case)
    else:  # what is left may still be too little for one more worker
        is_limit = blocked < 0.5 and cores.free < 0.5 and not _more_workers_help(case)
    if not is_limit:
        return None
    cpu = run.fetches.select(pl.max_horizontal("cpu", "process_cpu").sum()).item() / 1e9 / max(run.samples, 1)
    costliest = run.transform_shares
    where = words.listing([f"{words.percent(share)} in {name}" for name, share in costliest.items() if share >= 0.1], 3)
    others = words.when(
        cores.others > 0.15 * cores.given, f", other ranks or programs {words.number(round(cores.others, 1))}"
    )
    collating = run.fetches.select((pl.col("end") - pl.col("collate_start")).sum() / LENGTH.sum()).item() or 0
    remedy = "Do less for each sample: store the data decoded or smaller, or move transforms to the GPU. "
    if collating > 0.5:
        remedy = f"Make collate_fn cheaper: it takes {words.percent(collating)} of that. "
    if cores.ranks == 1 and cores.others > cores.own:
        remedy = f"Stop the other programs, which use more of these cores than this job does. {remedy}"
    loop = cores.own - cores.loading - cores.helpers
    return _finding(
        case,
        "cpu-saturated",
        {1.0: "the one core is", 2.0: "both cores are"}.get(cores.given, f"all {cores.given:g} cores are")
        + " busy already",
        f"Of {words.count(cores.given, 'core')}, loading uses {words.number(round(cores.loading + cores.helpers, 1))}, "
        f"the loop and hand-off {words.number(round(max(loop, 0), 1))}{others}. A sample takes "
        f"{words.duration(cpu)} of CPU time" + words.when(where, f": {where}") + ".",
        remedy
        + words.when(not run.fetches_in_detail, "`looptrace run --detail` names the costliest functions. ")
        + "Otherwise, use a machine with more cores.",
        cores=cores.given,
        loading_cores=cores.loading,
        other_cores=cores.others,
        cpu_seconds_per_sample=cpu,
    )


def _shared_resource(case: Case) -> Finding | None:
    resource = case.run.resource
    if resource is None:
        return None
    at_once = max(1, round(resource.capacity))
    return _finding(
        case,
        "shared-resource",
        f"they queue for something that serves {'one' if at_once == 1 else f'about {at_once}'} at a time",
        f"A sample is blocked for {words.duration(resource.crowded)}, where it would need about "
        f"{words.duration(resource.alone)} alone: {resource.sign}.{_blocked_on(case)}",
        "Find the lock, disk or server that samples share. Hold it for less time, give each worker its own, "
        "or read fewer, larger pieces.",
        capacity=resource.capacity,
        blocked_seconds_alone=resource.alone,
        blocked_seconds=resource.crowded,
    )


def _blocked_on(case: Case) -> str:
    """What the kernel said that workers were waiting in, where that is plain."""
    run = case.run
    names = pl.concat([run.readings("blocked_in", worker.id) for worker in run.workers])["name"].drop_nulls()
    kinds = {"a lock": "futex|flock|locks_", "the disk": "io_schedule|folio|page|blk_", "NFS": "rpc_|nfs"}
    seen = {kind: names.str.contains(pattern).sum() for kind, pattern in kinds.items()}
    kind = max(seen, key=lambda kind: seen[kind])
    return f" Workers were most often seen waiting for {kind}." if seen[kind] >= max(3, len(names) / 2) else ""


def _idle(case: Case) -> Finding | None:
    run = case.run
    if run.is_dali:
        return _idle_dali_workers(case)
    if run.worker_count < 2:
        return None
    # A worker has work from the start of an epoch until its last batch in that epoch is done.
    last_work = run.worker_fetches.group_by("epoch", "worker_id").agg(done=pl.col("end").max())
    epoch_work = run.worker_fetches.group_by("epoch").agg(start=pl.col("start").min(), end=pl.col("end").max())
    supplied = last_work.join(epoch_work, on="epoch").select((pl.col("done") - pl.col("start")).sum()).item()
    with_work = supplied / max(epoch_work.select(LENGTH.sum()).item(), 1)
    active = last_work.height / max(epoch_work.height, 1)
    asked, is_stream = run.worker_count, run.loader.facts.get("stream")
    if active <= asked - 0.5 and is_stream:
        why = f"The stream gave data to {words.number(active)} of {asked} workers, and nothing to the rest."
        advice = f"Split the data into at least {asked} shards, or give each worker its own range to read."
    elif active <= asked - 0.5:
        why = f"One worker builds a whole batch, so an epoch has work for only {words.number(active)} of {asked}."
        advice = "Use smaller batches or longer epochs."
    elif is_stream and with_work <= (1 - _MOSTLY_IDLE) * asked:
        active = round(with_work, 1)
        why = f"The shards are uneven: on average only {words.number(active)} of {asked} workers still had data."
        advice = "Split the data into many more shards of equal size, a multiple of num_workers."
    else:
        return None
    reason = f"only {words.number(active)} of the {asked} {'gets' if active == 1 else 'get'} work"
    return _finding(case, "idle-workers", reason, why, advice, workers=asked, workers_with_data=active)


def _idle_dali_workers(case: Case) -> Finding | None:
    run = case.run
    slowest = run.worker_fetches.group_by("source").agg(LENGTH.sum()).sort("end")["source"][-1]
    source, asked, size = run.loader.sources[slowest], run.worker_count, run.settings["batch_size"]
    if source["stateful"]:
        return _finding(
            case,
            "idle-workers",
            "a source with state runs in one worker, however many there are",
            f"The source {source['name']} is an iterator or generator, so DALI gives it one worker. "
            f"py_num_workers={asked} started {words.count(len(run.workers), 'worker')}.",
            "Rewrite it as a function of SampleInfo with no state, so that any worker can load any sample.",
            workers=asked,
            workers_started=len(run.workers),
        )
    in_flight = size * run.settings["source_queue_depth"]
    if source["per_batch"] or in_flight > (1 - _MOSTLY_IDLE) * asked:
        return None
    message = f"Only {words.count(in_flight, 'sample')} can be in flight, for {asked} workers."
    advice = "Raise external_source's prefetch_queue_depth, or batch_size."
    return _finding(case, "shallow-prefetch", "the source's queue holds too few samples for them", message, advice)


def _idle_while_awaited(case: Case) -> float:
    run = case.run
    states = total(life.during(run.waiting & run.working_time) for life in run.worker_lives)
    return 1 - lives.working(states) / max(sum(states.values()), 1e-9) if states else 0.0


def _stragglers(case: Case) -> Finding | None:
    run = case.run
    if run.worker_count < 2 or _idle_while_awaited(case) < _MOSTLY_IDLE or run.settings.get("in_order") is False:
        return None
    # DALI hands a batch over only when its slowest part is done, so there the parts are what straggle.
    fetches = run.worker_fetches.join(run.warm_ups, on="span", how="anti")
    usual = fetches.select(LENGTH.quantile(0.4)).item()
    slow = fetches.filter(LENGTH.gt(1.5 * usual))
    awaited = run.delivered.join(slow, on=["epoch", "batch"], how="semi").select(start="wait_start", end="wait_end")
    behind = (Intervals.of(awaited) & Intervals.of(slow)).seconds
    is_capped = (
        run.is_dali
        and any(s["per_batch"] for s in run.loader.sources)
        and run.settings["source_queue_depth"] < run.worker_count
    )
    if behind < 0.6 * case.waits["loading"] or is_capped:
        return None
    worst = fetches.sort(LENGTH).row(-1, named=True)
    samples = run.timed_samples.sort(LENGTH, descending=True).head(3)
    examples = [f"index {index}" for index in samples["index"].drop_nulls().unique(maintain_order=True)]
    longest = words.duration((samples.select(LENGTH.max()).item() or 0) / 1e9)
    slowest = words.when(examples, f" The slowest samples: {words.listing(examples)}, up to {longest}.")
    unusual = slow.select(LENGTH.mean()).item()
    remedy = (
        "Raise external_source's prefetch_queue_depth"
        if run.is_dali
        else "Set in_order=False, which changes the order of batches, or raise prefetch_factor"
    )
    return Finding(
        "stragglers",
        f"Batches are delivered in order. {words.percent(slow.height / fetches.height)} of the fetches took "
        f"{words.duration(unusual / 1e9)} against the usual {words.duration(usual / 1e9)}, and "
        f"while the loop waited, workers were {words.percent(_idle_while_awaited(case))} idle.{slowest}",
        f"{remedy}, which costs memory. Or make the slow samples cheaper.",
        {
            "slow_fetches": slow.height,
            "usual_seconds": usual / 1e9,
            "slowest_indices": samples["index"].drop_nulls().to_list(),
        },
        behind,
        (worst["start"], worst["end"]),
        reason="finished batches wait behind a slow one",
    )


def _shallow(case: Case) -> Finding | None:
    run = case.run
    if not run.workers or (run.workers_busy or 0) > 1 - _MOSTLY_IDLE:
        return None
    setting = "source_queue_depth" if run.is_dali else "prefetch_factor"
    depth = run.settings[setting]
    if not (change := case.advisor.deeper(setting, {}) if case.advisor else {}):
        return None
    deeper, gain = change[setting], case.gain(change)
    if gain < 1.15:
        return None
    name = "external_source's prefetch_queue_depth" if run.is_dali else setting
    is_per_batch = run.is_dali and any(source["per_batch"] for source in run.loader.sources)
    return _finding(
        case,
        "shallow-prefetch",
        "the queue is too short to keep the present ones busy",
        f"The workers are only {words.percent(run.workers_busy or 0)} busy, because {name} is {depth}."
        + words.when(
            is_per_batch, f" A per-batch source uses one worker a batch, so at most {depth} can work at once."
        ),
        f"Raise {name} to {deeper}. That holds more batches in memory.",
        depth=depth,
        workers_busy=run.workers_busy,
        predicted_gain=gain,
    )


def _more_workers_help(case: Case) -> bool:
    return case.advisor is not None and case.advisor.gain_from_more_workers >= WORTHWHILE


def _too_few(case: Case) -> Finding:
    run, setting = case.run, case.run.worker_setting
    fetches = run.worker_fetches if run.workers else run.fetches
    blocked = fetches.select(BLOCKED.sum() / LENGTH.sum()).item() or 0
    best = case.advisor.best_settings if case.advisor and not _more_workers_help(case) else {}
    partners = [name for name in best if name != setting]
    if not (_more_workers_help(case) or best.get(setting, 0) > run.worker_count):
        reason = "the loop waits for loading, yet the replay finds that more workers would gain little"
        advice = "Make samples cheaper to load, or see whether `looptrace sweep` finds a better setting."
        return _finding(case, "unknown", reason, f"No one cause stands out: {reason}.", advice)
    doing = f"{words.percent(blocked)} of that blocked, as on storage" if blocked > 0.5 else "mostly on the CPU"
    state = "With num_workers=0, loading and the step take turns in one thread"
    if run.workers:
        subject = f"The {run.worker_count} workers are" if run.worker_count > 1 else "The one worker is"
        state = f"{subject} {words.percent(run.workers_busy or 0)} busy"
    return _finding(
        case,
        "too-few-workers",
        {0: "the loop does its own loading", 1: "the one worker is busy"}.get(
            run.worker_count, "the workers are all busy"
        )
        + words.when(
            not _more_workers_help(case), f", but more pay off only with {words.listing(partners)} changed too"
        ),
        f"{state}. A sample takes {words.duration(run.seconds_per_sample(fetches) or 0)}, {doing}, and "
        f"{words.percent(run.cores.free / run.cores.given)} of the machine's CPU time is free.",
        f"Raise {setting} from {run.worker_count}. Each worker costs memory."
        + words.when(
            run.loader.facts.get("stream"), " This gains nothing if each reads the whole stream to keep a part."
        ),
        workers=run.worker_count,
        workers_busy=run.workers_busy,
        blocked_share=blocked,
        free_cores=run.cores.free,
    )
