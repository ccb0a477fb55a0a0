"""Each cost, beside a twin that must not raise it. Those that take several ranks are in test_findings_ranks.py."""

import pytest
from hand_built import SECOND, cost, findings, found, rank, verdict
from pytest import approx

from looptrace.profile import waits as w
from looptrace.profile.evidence import Cost, DiskUse, EmptySteps, Memory, Phase, Time


def read_from_disk(first, later):
    """Two epochs, in the first of which the loop waits 48 x 15 ms for blocked workers."""
    one = rank(epochs=2, first_epoch_disk=first, later_epochs_disk=later)
    one.loaders[0].epochs[0].waits = {w.LOADING_BLOCKED: 0.72}
    return one


def test_cold_cache():
    cold, warm = DiskUse(seconds=0.96, bytes=500e6, blocked_per_sample=0.005), DiskUse(0.96, 1e6, 0.0001)
    finding = found("cold-cache", read_from_disk(cold, warm))
    assert (finding.kind, finding.cost_seconds, finding.window) == ("cost", 0.72, (0, 0.96 * SECOND))
    assert finding.evidence == {
        "disk_bytes": 500e6,
        "first_epoch_blocked_seconds": 0.005,
        "later_blocked_seconds": 1e-4,
    }
    assert "Judge settings by a later epoch" in finding.advice
    assert not found("cold-cache", read_from_disk(cold, warm._replace(bytes=500e6)))
    assert not found("cold-cache", read_from_disk(cold, warm._replace(blocked_per_sample=0.005)))
    assert not found("cold-cache", read_from_disk(cold._replace(bytes=1e6), DiskUse()))


def test_per_item_overhead_of_asking_for_samples_one_by_one():
    # 8 samples of 10 us each, before a step of 80 us.
    finding = found("per-item-overhead", rank(workers=0, blocked=0, cpu=0.08, step=0.08, samples_per_fetch=8))
    assert (finding.kind, finding.cost_seconds) == ("cost", approx(96 * 80e-6))
    assert "__getitems__" in finding.advice
    assert not found("per-item-overhead", rank(workers=0, blocked=0, cpu=8, step=8, samples_per_fetch=8))
    assert not found("per-item-overhead", rank(workers=0, blocked=0, cpu=0.08, step=8, samples_per_fetch=8))


def test_per_item_overhead_of_handling_small_batches():
    # A batch takes 0.4 ms to load, and 2 ms to receive.
    small = {"blocked": 0.4, "step": 1, "waits": {w.RECEIVING: 2}, "stages": {"receive": cost("transfer", cpu=2)}}
    finding = found("per-item-overhead", rank(**small))
    assert finding.evidence == {"loading_seconds": approx(96 * 0.0004), "overhead_seconds": approx(96 * 0.002)}
    assert "Raise batch_size" in finding.advice
    assert not found("per-item-overhead", rank(**small, memory=Memory(per_batch=50e6)))


def test_slow_start_in_the_datasets_own_code():
    def after(seconds, **launch):
        return found("slow-start", rank(step=50, own_code_at_start=Cost(seconds, (0, 1))), **launch)

    # The job lasts 96 x 50 ms, or 4.8 s.
    assert (after(2).kind, after(2).evidence, after(2).cost_seconds) == ("cost", {"seconds": 2, "in": "dataset"}, 2)
    assert "Work it out once" in after(2).advice
    assert not after(1.1)
    assert not after(2, is_excerpt=True)


def test_slow_start_of_the_workers():
    starts = {"worker_starts": Time(2, 3.0), "worker_inits": Time(2, 2.8)}
    finding = found("slow-start", rank(first_worker_start=Cost(1.5), **starts))
    assert finding.evidence == {"seconds": 1.5, "in": "starting workers"}
    assert "Doing less in worker_init_fn" in finding.advice
    assert not found("slow-start", rank(first_worker_start=Cost(0.9), **starts))


SKIPPED = EmptySteps(96, 0.5, runs=1, long_runs=1, share_in_long_runs=0.5, seconds=0.9, place=("train.py", 9))


@pytest.mark.parametrize(
    ("fields", "share", "seconds", "advice"),
    [
        # A quarter of the loading keeps up with the step, so all 96 waits of 15 ms would go.
        ({"keeps_one_in": 4}, 0.75, 1.44, "Give each rank its own shards"),
        # The workers fall behind by 15 ms a batch, and the loop waits for 40.
        ({"abandoned_epochs": 10, "dropped_share": 0.8, "waits": {w.START_UP: 40}}, 0.8, 2.4, "Make one iterator"),
        ({"empty_steps": SKIPPED._replace(is_catching_up=True)}, 0.5, 0.9, "To resume"),
        ({"empty_steps": SKIPPED._replace(drained_epochs=1, is_counting=True)}, 0.5, 0.9, "Use len(loader)"),
        ({"empty_steps": SKIPPED._replace(drained_epochs=1), "is_stream": True}, 0.5, 0.9, "Count the stream once"),
    ],
)
def test_wasted_loading(fields, share, seconds, advice):
    finding = found("wasted-loading", rank(**fields))
    assert (finding.kind, finding.evidence) == ("cost", {"wasted_share": share})
    assert finding.cost_seconds == approx(seconds, rel=0.03) and advice in finding.advice
    assert finding.place == fields.get("empty_steps", EmptySteps()).place


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"abandoned_epochs": 1, "dropped_share": 0.8}, id="one peek at a batch"),
        pytest.param({"abandoned_epochs": 10, "dropped_share": 0.05}, id="long epochs that are left early"),
        pytest.param({"empty_steps": EmptySteps(96, 0.75, runs=24)}, id="gradients that are accumulated"),
    ],
)
def test_loading_that_is_not_wasted(fields):
    assert not found("wasted-loading", rank(**fields))


def test_a_loader_whose_every_epoch_raised_at_once_left_nothing_behind():
    failing = rank(abandoned_epochs=2, dropped_share=1.0)
    failing.loaders[0].batches = 0
    assert not found("wasted-loading", failing)


def phase(start, end, waited, role="loading"):
    return Phase(
        start=round(start * SECOND), end=round(end * SECOND), seconds=end - start, waited=waited, largest_wait=role
    )


def test_slow_phase():
    # 48 batches come at the step's 5 ms. Then loading slows to 40 ms, and 48 more come at 20 ms, 15 of them a wait.
    judged = verdict(rank(blocked=[4] * 48 + [40] * 48, phases=[phase(0, 0.24, 0), phase(0.24, 1.2, 0.72)]))
    assert [each.cause for each in judged.phases] == ["consumer-bound", "too-few-workers"]
    cause, slow = judged.findings
    assert (cause.id, slow.id, slow.kind, slow.cost_seconds) == ("too-few-workers", "slow-phase", "cost", 0.72)
    assert slow.evidence == {"cause": "too-few-workers", "wait_fraction": approx(0.75), "wait_fraction_elsewhere": 0}
    assert slow.window == (0.24 * SECOND, 1.2 * SECOND)
    assert "More workers would cover it" in slow.advice


def test_phases_that_have_the_same_cause_are_not_told_apart():
    judged = verdict(rank(blocked=[20] * 48 + [40] * 48, phases=[phase(0, 0.48, 0.24), phase(0.48, 1.44, 0.72)]))
    assert ([each.id for each in judged.findings], judged.phases) == (["too-few-workers"], [])


def test_of_two_phases_that_wait_the_faster_is_never_called_slow():
    # 64 batches wait 15 ms for the workers, and then 32 wait 10 ms for the sampler.
    loading, sampling = [15] * 64 + [0] * 32, [0] * 64 + [10] * 32
    one = rank(
        blocked=[40] * 64 + [2] * 32,
        waits={w.LOADING_BLOCKED: loading, w.SAMPLER: sampling},
        stages={"sampler": cost("sampler", cpu=sampling)},
        phases=[phase(0, 1.28, 0.96), phase(1.28, 1.76, 0.32, "sampler")],
    )
    cause, slow, *_ = findings(one)
    assert (cause.id, slow.id, slow.evidence["cause"]) == ("too-few-workers", "slow-phase", "too-few-workers")
    assert slow.window == (0, 1.28 * SECOND)


def test_a_loader_that_keeps_up_but_for_a_short_phase_is_not_called_fast_enough():
    # 184 steps of 20 ms never wait, and then 8 wait 20 ms each: 4% of the whole.
    one = rank(batches=192, blocked=[4] * 184 + [80] * 8, step=20, phases=[phase(0, 3.68, 0), phase(3.68, 4, 0.16)])
    judged = verdict(one)
    assert judged.findings[0].id == "consumer-bound"
    assert judged.sentence.startswith("The loader keeps up for part of the job only.")
    assert "fast enough" not in judged.findings[0].advice
