"""Puts a loader's profile together."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from looptrace.profile.evidence import Epoch, Time, Totals
from looptrace.profile.loader import LoaderProfile
from looptrace.read.intervals import Intervals
from looptrace.reduce import dataset_state, endings, evidence, gaps, processes, utilisation
from looptrace.reduce.accounting import lazy_starts, wait_seconds, waits_between
from looptrace.reduce.caches import find_cache, is_reshuffled
from looptrace.reduce.contention import find_shared_resource
from looptrace.reduce.cores import cores_of
from looptrace.reduce.culprits import first_use, stream_end
from looptrace.reduce.device import device_of, starved
from looptrace.reduce.disk import disk_onset
from looptrace.reduce.empty_steps import empty_steps
from looptrace.reduce.helpers import helpers_useful_share
from looptrace.reduce.lines import loader_lines
from looptrace.reduce.phases import phases_of
from looptrace.reduce.rank_data import rank_data
from looptrace.reduce.stages import describe_stages
from looptrace.reduce.streams import has_bursts, stream_stages
from looptrace.reduce.sums import LENGTH, seconds_in
from looptrace.reduce.time_slicing import time_slicing_cost
from looptrace.reduce.trace import LoaderTrace

_MOST_EPOCHS, _MOST_EPOCHS_SPLIT, _MOST_ACTIVE = 2000, 50, 64


def profile_loader(loader: LoaderTrace) -> LoaderProfile:
    """If anything beyond its counts cannot be measured, those are still kept, and the profile names the fault."""
    profile = _counted(loader)
    try:
        measured = {} if profile.unrecorded else _faults(loader)
        measured |= {} if profile.gap else _time(loader, profile) | _work(loader) | _evidence(loader)
    except Exception as error:
        measured = {"fault": repr(error)}
    return msgspec.structs.replace(profile, **measured)


def _counted(loader: LoaderTrace) -> LoaderProfile:
    facts, epochs, passes = loader.facts, loader.epochs, loader.whole_passes
    builds = loader.of_kind("build").group_by(pl.col("name").fill_null("build")).agg(LENGTH.sum() / 1e9)
    waited = (Intervals.of(loader.whole_calls) & passes).seconds + float(epochs["unread_wait"].sum()) / 1e9
    waited = min(waited, passes.seconds)
    return LoaderProfile(
        name=loader.name,
        kind=loader.record.kind,
        key=loader.record.key,
        place=loader.id,
        rank=loader.rank,
        world_size=facts.get("world_size") or 1,
        host=loader.main.host,
        file=facts["file"],
        line=facts["line"],
        is_named_by_its_loop=bool(facts.get("is_named_by_its_loop")),
        model_fields=msgspec.to_builtins(loader.model, enc_hook=np.generic.item),
        is_stream=bool(facts.get("stream")),
        is_evaluation=loader.is_evaluation,
        sampler=facts.get("sampler"),
        start_method=facts.get("start_method"),
        loads_for_all=bool(facts.get("loads_for_all")),
        keeps_one_in=facts.get("keeps_one_in") or 1,
        details=loader.details(),
        batches=int(epochs["batches"].sum()),
        samples=int(epochs["samples"].sum()),
        seconds=passes.seconds,
        waited=waited,
        lost_seconds=waited * starved(loader).seconds / loader.waiting.seconds if loader.waiting.seconds else 0.0,
        epoch_count=epochs.height,
        active=_roughly(loader.in_epochs),
        later=loader.capture.budget.totals.get(loader.record.key, Totals()),
        hang=endings.find_hang(loader),
        steady_rate=evidence.steady_rate(loader),
        before_the_loop=dict(builds.sort("name").iter_rows()),
        disk_bytes=loader.disk_bytes(passes),
        held=loader.held.seconds,
        paused=(gaps.pauses(loader.capture, loader.main) & passes).seconds,
        warm_up_seconds=loader.warm_up.seconds,
        beside_names=[other.name for other in loader.beside],
        unrecorded=gaps.in_records(loader),
        has_lost_a_probe=gaps.has_lost_a_probe(loader),
        sees_queueing=loader.main.sees_queueing,
        sees_loading=loader.untraced_batches() < loader.delivered.height,
        unreached_workers=len(loader.record.unreached_workers),
        notes=gaps.notes_on(loader),
        library_notes=loader.notes(),
        device=device_of(loader),
    )


def _roughly(time: Intervals) -> list[tuple[int, int]]:
    """With all but its longest gaps filled in."""
    breaks = np.sort(np.argsort(time.start[1:] - time.end[:-1])[1 - _MOST_ACTIVE :])
    starts, ends = np.append(time.start[:1], time.start[breaks + 1]), np.append(time.end[breaks], time.end[-1:])
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _faults(loader: LoaderTrace) -> dict[str, Any]:
    """What holds even if the job stood still for much of its time."""
    main, workers = processes.process_records(loader)
    return {
        "main": main,
        "workers": workers,
        "worker_processes": len(loader.workers),
        "generations": len(loader.generations),
        "memory": processes.memory_of(loader),
        "epochs": _epochs(loader),
        "unfinished": endings.unfinished_fetches(loader),
        "raised_fetches": loader.of_kind("fetch").filter(outcome="raised").height,
        "cache": find_cache(loader),
        "mutation": dataset_state.find_mutation(loader),
        "growth": dataset_state.find_growth(loader),
        "tensors": dataset_state.tensors_sent(loader),
        "rank_data": rank_data(loader),
        "last_step": endings.last_step(loader),
        "shuffles": loader.shuffles,
        "is_reshuffled": bool(find_cache(loader)) and is_reshuffled(loader),
        "order": evidence.order_of(loader),
        "largest_index": loader.loaded_samples["index"].max() or 0,
        "retained": list({note["epoch"]: note for note in loader.noted("retained")}.values())[:8],
    }


def _time(loader: LoaderTrace, counted: LoaderProfile) -> dict[str, Any]:
    waits, got = wait_seconds(loader, loader.passes), loader.delivered["wait_end"]
    exact = counted.waited / sum(waits.values()) if waits else 1.0  # In a long run the parts are estimates.
    partners = (x for x in loader.beside if (x.whole_passes & loader.whole_passes).seconds > counted.seconds / 2)
    return {
        "recurring_seconds": loader.whole_seconds(loader.recurring),
        "recurring_batches": loader.recurring.holds(got) @ loader.delivered["weight"].to_numpy(),
        "counts_warm_up": loader.recurring is loader.passes,
        "waits": gaps.as_seen(loader, {cause: seconds * exact for cause, seconds in waits.items()}),
        "recurring_waits": wait_seconds(loader, loader.recurring),
        "lost_waits": wait_seconds(loader, loader.recurring & starved(loader)),
        "rate_spread": evidence.rate_spread(loader),
        "phases": phases_of(loader),
        "typical_stretch": evidence.typical_stretch(loader),
        "partner_names": [other.name for other in partners],
        "working_time": loader.working_time.extent,
        "cores": cores_of(loader),
        "cores_gap": gaps.in_cores(loader),
        "sees_cpu_use": gaps.sees_cpu_use(loader),
        "stages": describe_stages(loader),
        "threads": utilisation.thread_times(loader),
        "how_it_works": list(loader.explain()),
    }


def _work(loader: LoaderTrace) -> dict[str, Any]:
    of_kind, time, pipeline = loader.of_kind, loader.whole_time, loader.pipeline_stages()
    return {
        "loading": time(loader.fetches),
        "worker_loading": time(loader.worker_fetches),
        "seconds_per_sample": loader.seconds_per_sample(
            loader.worker_fetches if loader.model.worker_count and not pipeline else loader.fetches
        ),
        "samples_per_fetch": loader.timed_samples.height / max(1, loader.fetches.height),
        "sampling": time(of_kind("sampler")),
        "stepping": time(of_kind("step")),
        "worker_starts": Time(loader.start_ups.height, seconds_in(loader.start_ups)),
        "worker_inits": time(of_kind("worker_init"), is_weighted=False),
        "lazy_starts": time(lazy_starts(loader)),
        "reader_waits": time(of_kind("reader_wait")),
        "helpers_useful_share": helpers_useful_share(loader),
        "time_slicing_cost": time_slicing_cost(loader),
        "collate_share": loader.collate_share,
        "transform_shares": loader.transform_shares,
        "stream_stages": pipeline or stream_stages(loader),
        "span_shares": evidence.span_shares(loader),
        "operator_shares": loader.operator_shares,
        "are_operators_on_cpu": (of_kind("operator")["stage"] == "cpu").all(),
        "tensors_per_batch": of_kind("serialize").drop_nulls("batch")["count"].mean() or 0.0,
        "workers_busy": utilisation.workers_busy(loader),
        "workers_with_data": evidence.workers_with_data(loader),
        "gil_waited": loader.gil_waited,
        "lines": loader_lines(loader),
    }


def _evidence(loader: LoaderTrace) -> dict[str, Any]:
    (first_epoch, later_epochs), (abandoned, dropped) = evidence.disk_use(loader), evidence.dropped_batches(loader)
    return {
        "shared_resource": (resource := find_shared_resource(loader)),
        "kernel_waits": processes.kernel_waits(loader) if resource else {},
        "read_ahead": loader.read_ahead,
        "works_in_bursts": has_bursts(loader),
        "first_fetch": evidence.first_fetch(loader),
        "slow_fetches": evidence.slow_fetches(loader),
        "serial": evidence.serial_loading(loader),
        "first_epoch_disk": first_epoch,
        "later_epochs_disk": later_epochs,
        "disk_onset": disk_onset(loader),
        "abandoned_epochs": abandoned,
        "dropped_share": dropped,
        "empty_steps": empty_steps(loader),
        "own_code_at_start": evidence.own_code_at_start(loader),
        "first_worker_start": evidence.first_worker_start(loader),
        "first_use": first_use(loader),
        "stream_end": stream_end(loader),
    }


def _epochs(loader: LoaderTrace) -> list[Epoch]:
    epochs, passes = loader.epochs.sort("start").filter(LENGTH > 0), loader.whole_passes
    edges = np.append(epochs["start"].to_numpy(), passes.end.max(initial=0))
    lengths, calls = (
        time.covering(edges[:-1], edges[1:]) / 1e9 for time in (passes, Intervals.of(loader.whole_calls) & passes)
    )
    waits = waits_between(loader, edges, loader.passes)
    found = []
    for place in sorted({*range(epochs.height)[: _MOST_EPOCHS // 2], *range(epochs.height)[-_MOST_EPOCHS // 2 :]}):
        epoch = epochs.row(place, named=True)
        waited = min(lengths[place], calls[place] + epoch["unread_wait"] / 1e9)
        parts = {cause: seconds[place] for cause, seconds in waits.items() if seconds[place]}
        exact = {cause: parts[cause] * waited / sum(parts.values()) for cause in sorted(parts, key=lambda x: -parts[x])}
        # A few batches that were read cannot divide the wait of an epoch that mostly was not.
        is_divided = place < _MOST_EPOCHS_SPLIT and waited / 2 <= sum(parts.values()) <= 2 * waited
        found.append(
            Epoch(
                number=epoch["epoch"],
                seconds=lengths[place],
                waited=waited,
                waits=gaps.as_seen(loader, exact) if is_divided else None,
                **{name: epoch[name] for name in ("start", "end", "batches", "samples", "first_batch", "exhausted")},
            )
        )
    return found
