"""Causes that lie with the workers: how many there are, how they start, and what holds them back."""

import polars as pl

from looptrace import words
from looptrace.analysis import utilisation
from looptrace.analysis.accounting import SHUT_DOWN, lazy_starts, recurring_waits, wait_seconds
from looptrace.analysis.changes import Change
from looptrace.analysis.contention import find_shared_resource
from looptrace.analysis.finding import Finding
from looptrace.analysis.machine import cores_of
from looptrace.analysis.memory import footprint
from looptrace.analysis.search import WORTHWHILE, Search
from looptrace.analysis.simulate import Replay
from looptrace.analysis.waste import dropped_prefetches
from looptrace.model.graph import loading_stage
from looptrace.model.trace import BLOCKED, LENGTH, LoaderTrace, seconds_in, share_of


def too_few_workers(loader: LoaderTrace, replay: Replay | None) -> Finding:
    count, setting, cores = loader.worker_count, loader.worker_setting, cores_of(loader)
    fetches, busy = loader.worker_fetches if count else loader.fetches, utilisation.workers_busy(loader)
    blocked = share_of(fetches, BLOCKED)
    doing = f"{words.percent(blocked)} of that blocked, as on storage" if blocked > 0.5 else "mostly on the CPU"
    state = loader.phrases["no workers"].format(setting=setting)
    reason = "the loop does its own loading"
    if loader.of_kind("prefetch").height and not count:
        state, reason = "One thread of the program does all the loading", "one thread does all the loading"
    elif count:
        worker = loader.phrases["worker"]
        they_are = f"the {worker}s are" if count > 1 else f"the one {worker} is"
        reason = f"{they_are} {words.when(count > 1, 'all ')}busy{words.when(busy < 0.7, ' whenever the loop waits')}"
        state = f"Once running, {they_are} {'seldom idle' if busy >= 0.7 else 'idle at times, and behind at others'}"
    room = f"and {words.percent(cores.free / cores.given)} of the job's CPU time is free"
    if cores.are_full and blocked > 0.5:
        room = "so further workers need little of the cores, which are full"
    evidence = {"workers": count, "workers_busy": busy if count else None, "blocked_share": blocked}
    advice, lacks = loader.phrases["raise"].format(setting=setting, count=count), None
    if loader.may_repeat_data:
        advice = f"{loader.phrases['shard']} Only then raise {setting}."
    if replay and (enough := Search(replay, loader, steady=True).enough_workers):
        needs = footprint(loader, loader.completed(enough))
        if lacks := needs.obstacle:
            ranks = words.when(cores.ranks_on_host > 1, f" for the {cores.ranks_on_host} ranks on this machine")
            advice = (
                f"{words.settings(enough)} would gain most, but needs {words.size(needs.extra * cores.ranks_on_host)} "
                f"more{ranks}, and there is too little {lacks} for that. Ask the scheduler for more, or make each "
                "worker hold less."
            )
    return Finding(
        "too-few-workers",
        f"{state}. A sample takes {words.duration(loader.seconds_per_sample(fetches) or 0)}, {doing}, {room}.",
        advice
        + words.when(loader.facts.get("stream"), " This gains nothing if each reads the whole stream to keep a part."),
        {**evidence, "free_cores": cores.free, "lacks": lacks},
        reason=reason,
    )


def gil_bound(loader: LoaderTrace, replay: Replay | None) -> Finding:
    waiting, lifted = loader.gil_waited * share_of(loader.worker_fetches, BLOCKED), Change(reliefs=("gil",))
    otherwise = "that work in a library that releases the GIL, such as NumPy."
    advice = f"Do {otherwise}"
    if replay and replay.gain(loader, {loader.name: lifted}, steady=True) >= WORTHWHILE:
        advice = f"Processes would help, as cores are free. {loader.phrases['use processes']}. Or do {otherwise}"
    return Finding(
        "gil-bound",
        f"The {words.count(loader.worker_count, 'thread')} that load spend {words.percent(waiting)} of their time "
        "waiting for the GIL, which lets only one run Python at a time.",
        advice,
        {"threads": loader.worker_count, "gil_wait_share": waiting},
        reason="the threads take turns to run Python",
        rewrite=("processes in place of threads, before the cost of their hand-off", lifted),
    )


def why_slow_to_start(loader: LoaderTrace) -> tuple[str, str]:
    """A sentence on where a worker's start goes, if one part stands out, and the remedy."""
    init, ready, lazy = (
        seconds_in(spans) / max(1, spans.height)
        for spans in (loader.of_kind("worker_init"), loader.start_ups, lazy_starts(loader))
    )
    if lazy > ready:
        remedy = "Whatever can be opened or built once in the main process shortens each start."
        return f" A worker's first batch takes {words.duration(lazy)} longer than its others.", remedy
    if init > ready / 2:
        hook = loader.phrases["init"]
        return f" {hook} takes {words.duration(init)} of it.", f"Doing less in {hook} shortens each start."
    if (method := loader.facts.get("start_method")) in ("spawn", "forkserver"):
        why = f" Under {method}, each worker imports the script again and unpickles the {loader.phrases['dataset']}."
        return why, f"Each start is shorter with {loader.phrases['fork']}, where that is safe, or fewer imports."
    return "", "Longer epochs, or fewer workers, spend less on it."


def _too_brief_for_workers(loader: LoaderTrace) -> Finding:
    """No worker was started, so the cost is the one that the replay assumes."""
    setting = loader.setting("persistence", loader.completed({loader.worker_setting: 1}))
    keeping = f"Add workers only with {setting.name}=True. {setting.risk}" if setting else loader.phrases["rebuilt"]
    epoch = words.duration(loader.seconds / loader.epochs.height)
    return Finding(
        "worker-startup",
        f"The loop loads its own data, and an epoch lasts only {epoch}. At a typical cost, starting workers for each "
        "epoch would take most of what they save.",
        f"Make samples cheaper to load, or start workers once. {keeping}",
        {"epochs": loader.epochs.height, "start_method": None, "starting_seconds": 0.0, "stopping_seconds": 0.0},
        reason="starting them for such short epochs takes most of what they save",
    )


def worker_startup(loader: LoaderTrace, _: Replay | None) -> Finding:
    if not loader.worker_count:
        return _too_brief_for_workers(loader)
    epochs, seconds, waits = (
        max(1, len(loader.generations)),
        recurring_waits(loader)["startup"],
        wait_seconds(loader, loader.recurring),
    )
    why, advice = why_slow_to_start(loader)
    each = words.duration(seconds / max(1, loader.epochs.height - 1))
    message = f"Each epoch starts {words.count(loader.worker_count, 'new worker')} and stops them again, "
    message += f"at a cost of {each}.{why}"
    if loader.keeps_workers(loader.settings):
        message = f"Restarting persistent workers' streams takes {each} an epoch."
        advice = "Do less in the dataset's __iter__ before its first sample, and finish epochs rather than break off."
    elif dropped_prefetches(loader) and loader.delivered.height < 2 * loader.epochs.height:
        advice = "Each iterator gave the loop one batch: make one, outside the loop, and keep it."
    elif epochs > 1 and (setting := loader.setting("persistence")):
        advice = f"Set {setting.name}=True. {setting.risk} {advice}"
    elif epochs > 1:
        advice = f"{loader.phrases['rebuilt']} {advice}"
    start = loader.epochs["start"][-1]
    got = loader.delivered.filter(pl.col("wait_end") > start)["wait_end"]
    stopping = waits.get(SHUT_DOWN, 0.0)
    evidence = {"starting_seconds": seconds - stopping, "stopping_seconds": stopping}
    return Finding(
        "worker-startup",
        message,
        advice,
        {"epochs": epochs, "start_method": loader.facts.get("start_method"), **evidence},
        window=(start, got[0]) if len(got) else None,
        reason="starting and stopping workers takes the time",
    )


def buffer_fill(loader: LoaderTrace, _: Replay | None) -> Finding:
    firsts = loader.fetches.filter(pl.struct("epoch", "worker_id").is_first_distinct())
    held = round(loader.read_ahead * (loader.settings.get("batch_size") or 1), -1)
    seconds, who = seconds_in(firsts) / firsts.height, "Each worker" if loader.workers else "The stream"
    return Finding(
        "buffer-fill",
        f"{who} reads about {held:,.0f} samples before it yields its first, as a shuffle buffer does. That takes "
        f"{words.duration(seconds)} in every epoch.",
        "Use a smaller buffer and shuffle the shards too, or let it yield while it fills, or make the stream endless "
        "so that it fills once. Keeping workers alive does not keep the buffer.",
        {"buffered_samples": held, "fill_seconds": seconds},
        window=(firsts["start"][-1], firsts["end"][-1]),
        reason="the stream fills a buffer before its first batch in every epoch",
        rewrite=("a buffer that is already full", Change(reliefs=("read-ahead",))),
    )


def shared_resource(loader: LoaderTrace, _: Replay | None) -> Finding:
    resource = find_shared_resource(loader)
    assert resource
    at_once = max(1, round(resource.capacity))
    evidence = {"blocked_seconds_alone": resource.alone, "blocked_seconds": resource.crowded}
    return Finding(
        "shared-resource",
        f"A sample is blocked for {words.duration(resource.crowded)}, where it would need about "
        f"{words.duration(resource.alone)} alone: {resource.sign}.{_blocked_on(loader)}",
        "Find the lock, disk or server that samples share. Hold it for less time, give each worker its own, "
        "or read fewer, larger pieces.",
        {"capacity": resource.capacity, **evidence},
        reason=f"the workers queue for something that serves {'one' if at_once == 1 else f'about {at_once}'} at a time",
        slow_part="sample",
    )


def _blocked_on(loader: LoaderTrace) -> str:
    """What the kernel said that workers were waiting in, where that is plain."""
    names = pl.concat(loader.gauges.readings("blocked_in", worker.id) for worker in loader.workers or [loader.main])[
        "name"
    ].drop_nulls()
    kinds = {"a lock": "futex|flock|locks_", "the disk": "io_schedule|folio|page|blk_", "NFS": "rpc_|nfs"}
    seen = {kind: names.str.contains(pattern).sum() for kind, pattern in kinds.items()}
    kind = max(seen, key=lambda kind: seen[kind])
    return f" Workers were most often seen waiting for {kind}." if seen[kind] >= max(3, len(names) / 2) else ""


def idle_workers(loader: LoaderTrace, _: Replay | None) -> Finding:
    asked, stage = loader.worker_count, loading_stage(loader.graph)
    rewrite = loader.phrases["spread"], Change(reliefs=("shards",))
    if not loader.deals_batches:
        name = next(source["name"] for source in loader.record.sources if source["stateful"])
        return Finding(
            "idle-workers",
            f"The source {name} is an iterator or generator, so it gets one worker. "
            f"{loader.worker_setting}={asked} started {words.count(len(loader.workers), 'worker')}.",
            loader.phrases["stateless"],
            {"workers": asked, "workers_started": len(loader.workers)},
            reason="a source with state runs in one worker, however many there are",
            rewrite=rewrite,
        )
    built = (
        loader.delivered.group_by("epoch", "worker_id")
        .len()
        .group_by("epoch")
        .agg(pl.col("len").sum() / pl.col("len").max())
    )
    active = round(built.select(pl.col("len").mean()).item(), 1)
    if not (stage and stage.shards):
        why = f"One worker builds a whole batch, so an epoch has work for only {words.number(active)} of {asked}."
        advice = "Use smaller batches or longer epochs."
    elif stage.shards < asked:
        why = f"The stream gave data to {stage.shards} of {asked} workers, and nothing to the rest."
        advice = f"Split the data into at least {asked} shards, or give each worker its own range to read."
    else:
        why = f"The shards are uneven: on average only {words.number(active)} of {asked} workers still had data."
        advice = f"Split the data into many more shards of equal size, a multiple of {loader.worker_setting}."
    reason = f"only {words.number(active)} of the {asked} {'gets' if active == 1 else 'get'} work"
    evidence = {"workers": asked, "workers_with_data": active}
    return Finding("idle-workers", why, advice, evidence, reason=reason, rewrite=rewrite)


def stragglers(loader: LoaderTrace, replay: Replay | None) -> Finding:
    fetches = loader.fetches.join(lazy_starts(loader), on="span", how="anti")
    usual = fetches.select(LENGTH.quantile(0.5, "lower")).item()
    # Many fetches are a little slow. The stragglers are like the one at the middle of all the time that was lost.
    excess = (LENGTH - usual).clip(0)
    typical = fetches.sort(LENGTH).filter(excess.cum_sum() >= excess.sum() / 2).select(LENGTH.first()).item()
    slow = fetches.filter((usual + typical) / 2 <= LENGTH)
    worst, samples = slow.sort(LENGTH).row(-1, named=True), loader.timed_samples.top_k(3, by=LENGTH).sort(-LENGTH)
    indices = samples["index"].drop_nulls().to_list()
    least, most = (words.duration(length / 1e9) for length in slow.select(least=LENGTH.min(), most=LENGTH.max()).row(0))
    message = f"{words.percent(slow.height / fetches.height)} of the fetches took {least}"
    message += f"{words.when(most != least, f' to {most}')}, against the usual {words.duration(usual / 1e9)}."
    if indices:
        examples = words.listing([f"index {index}" for index in dict.fromkeys(indices)])
        message += f" The slowest samples: {examples}, up to {words.duration(seconds_in(samples.head(1)))}."
    reason = "finished batches wait behind a slow one" if loader.worker_count > 1 else "a slow batch empties the queue"
    if replay and replay.held_by_peers(loader) > loader.waiting.seconds / 2:
        message += " They fall on different ranks at different times, and every rank waits for each."
        reason = "each rank's slow samples hold up all the ranks"
    depth, order = loader.setting("depth"), loader.setting("order")
    remedies = [f"raise {depth.spelled or depth.name}, which costs memory"] if depth else []
    if order and loader.settings[order.name] and loader.worker_count > 1:
        remedies.append(f"set {order.name}=False, which changes the order of batches")
    return Finding(
        "stragglers",
        message,
        ", or ".join(["Make the slow samples cheaper", *remedies]) + ".",
        {"slow_fetches": slow.height, "usual_seconds": usual / 1e9, "slowest_indices": indices},
        window=(worst["start"], worst["end"]),
        reason=reason,
    )


def shallow_prefetch(loader: LoaderTrace, replay: Replay | None) -> Finding:
    assert replay
    search, busy = Search(replay, loader, steady=True), utilisation.workers_busy(loader)
    depths = [setting for setting in loader.tunable(loader.settings) if setting.role == "depth"]
    setting = max(depths, key=lambda setting: search.gain(search.best_of(setting, {})))
    name, depth, deeper = setting.spelled or setting.name, loader.settings[setting.name], search.best_of(setting, {})
    stage = loading_stage(loader.graph)
    message = f"With {name} at {depth}, too few batches are in flight for loading to work ahead."
    message += words.when(loader.worker_count, " The workers often have nothing to do.")
    if stage and 0 < stage.buffer * stage.parts < stage.width:
        message += f" At most {stage.buffer * stage.parts} of {stage.width} can work at once."
    return Finding(
        "shallow-prefetch",
        message,
        f"Raise {name}{words.when(deeper, f' to {deeper.get(setting.name)}')}. That holds more batches in memory.",
        {"depth": depth, setting.name: depth, "workers_busy": busy, "predicted_gain": search.gain(deeper)},
        reason="the queue is too short to keep the present ones busy",
    )
