"""Each cause, on a profile whose arithmetic the test states, and beside a twin that must not raise it.

A run has 96 batches unless the test says otherwise. Where a gain is large, the time that the first batch takes to
arrive is part of the arithmetic, since no change removes it.
"""

import pytest
from hand_built import case, cost, findings, found, rank, verdict
from pytest import approx

from looptrace.profile import waits as w
from looptrace.profile.evidence import Cost, Device, Memory, SerialLoading, SharedResource, SlowFetches, Tensors, Time
from looptrace.profile.lines import Lines
from looptrace.simulate.changes import Change


def diagnosed(cause_id, *ranks, **launch):
    """The cause, the gains of its suggestions by label, and the verdict's sentence."""
    judged = verdict(*ranks, **launch)
    assert judged.advisor, "the simulation misses the rate that the arithmetic gives"
    assert (judged.findings[0].id, judged.findings[0].kind) == (cause_id, "cause")
    return judged.findings[0], {each.label: each.prediction.gain for each in judged.suggestions}, judged.sentence


def cause_of(*ranks, **launch):
    return findings(*ranks, **launch)[0].id


def gain(one, **settings):
    judged = case(one)
    return judged.trusted.gain(judged.loader, {"train": Change.of(settings)})


def test_too_few_workers():
    # 2 workers at 40 ms give a batch every 20 ms. 8 give one every 5 ms, which is all that the step can take.
    cause, gains, sentence = diagnosed("too-few-workers", rank(workers=2, blocked=40, step=5))
    assert gains == {"num_workers=8": approx((48 * 40 + 2 * 5) / (40 + 96 * 5))}
    assert (cause.evidence["workers"], cause.evidence["workers_busy"]) == (2, approx(1))
    assert cause.cost_seconds == approx(96 * 0.015, rel=0.03)
    assert "Raise num_workers from 2" in cause.advice
    assert sentence.startswith("More workers will help")
    assert cause_of(rank(workers=8, blocked=40, step=5)) == "consumer-bound"


@pytest.mark.parametrize(("workers", "ms"), [(1, 96 * 40 + 5), (4, 24 * 40 + 4 * 5), (32, 40 + 96 * 5), (0, 96 * 45)])
def test_the_gain_grows_with_the_workers_until_the_step_caps_it(workers, ms):
    assert gain(rank(workers=2, blocked=40, step=5), num_workers=workers) == approx((48 * 40 + 2 * 5) / ms)


def test_a_long_run_is_priced_as_a_whole_though_only_part_of_it_is_simulated():
    # 200 of 4,000 batches take 400 ms, and the rest 40. 4 times the workers are 4 times as fast in both stretches,
    # while 16 times as many leave the quick stretch at the step's 5 ms, and the slow one at 12.5.
    long = {"blocked": [40] * 1500 + [400] * 200 + [40] * 2300, "batches": 4000}
    assert gain(rank(**long), num_workers=8) == approx(4, rel=0.05)
    assert gain(rank(**long), num_workers=32) == approx((3800 * 20 + 200 * 200) / (3800 * 5 + 200 * 12.5), rel=0.1)


def test_a_loop_that_loads_for_itself_has_too_few_workers():
    # Loading and the step take turns, 20 + 10 ms. 2 workers hide the loading behind the step.
    cause, gains, _ = diagnosed("too-few-workers", rank(workers=0, blocked=20, step=10))
    assert gains == {"num_workers=2": approx(96 * 30 / (20 + 96 * 10))}
    assert "take turns in one thread" in cause.message


def test_workers_that_would_not_fit_in_memory_are_not_suggested():
    # Each holds 1 GB, and 2.5 GB are free: 4 fit, and the 8 that would gain most do not.
    cause, gains, sentence = diagnosed("too-few-workers", rank(memory=Memory(per_worker=1e9, available=2.5e9)))
    assert gains == {"num_workers=4": approx((48 * 40 + 2 * 5) / (24 * 40 + 4 * 5))}
    assert cause.evidence["lacks"] == "memory"
    assert "as far as they fit in memory" in sentence


def test_consumer_bound():
    # 8 workers at 40 ms could give a batch every 5 ms. The step takes 20, so 2 would do.
    cause, gains, sentence = diagnosed("consumer-bound", rank(workers=8, blocked=40, step=20))
    assert cause.evidence == {"wait_fraction": 0, "step_seconds": approx(0.02)}
    assert "profile the step" in cause.advice
    assert gains == {"num_workers=2": approx(1)}
    assert sentence.startswith("More workers will not help")


def test_a_loop_that_waits_is_consumer_bound_if_its_gpu_is_full_meanwhile():
    assert found("consumer-bound", rank(device=Device(utilisation=0.98))).evidence["gpu_busy"] == approx(0.98)
    # A GPU that is busy half of the time can go at most twice as fast, though loading could go four times.
    _, gains, _ = diagnosed("too-few-workers", rank(device=Device(utilisation=0.5)))
    assert max(gains.values()) == approx(2, rel=0.02)


def test_cpu_saturated():
    # 40 ms of CPU time on 2 cores is a batch every 20 ms, with any number of workers.
    full = {"workers": 4, "blocked": 0, "cpu": 40, "waits": {w.QUEUED: 15}, "cores": 2}
    cause, gains, sentence = diagnosed("cpu-saturated", rank(**full))
    assert (cause.evidence["cores"], cause.evidence["cpu_seconds_per_sample"]) == (2, approx(0.005))
    assert "Do less for each sample" in cause.advice
    assert gains["if the sample code ran twice as fast"] == approx(2, rel=0.02)
    assert gain(rank(**full), num_workers=8) == approx(1, rel=0.02)
    assert sentence == "More workers will not help: both cores are busy already."
    assert cause_of(rank(workers=2, blocked=0, cpu=40, cores=16)) == "too-few-workers"


def test_as_many_busy_workers_as_cores_is_a_want_of_cores():
    # Neither more workers nor more cores gain alone.
    assert cause_of(rank(workers=2, blocked=0, cpu=40, cores=2)) == "cpu-saturated"


def test_cores_that_other_programs_hold():
    # They take 3 of the 4 cores, so 40 ms of CPU time is a batch every 40 ms.
    crowded = {"others": 3, "programs": 3, "is_loading_queued": True}
    cause, gains, _ = diagnosed(
        "cpu-saturated", rank(blocked=0, cpu=40, waits={w.QUEUED: 35}, cores=4, core_use=crowded)
    )
    assert cause.evidence["other_programs"] == 3
    assert "Stop the other programs" in cause.advice
    assert max(gains.values(), default=1) == approx(1, rel=0.02)


def held_to_one_core():
    """4 workers share 1 of 16 cores, so 40 ms of CPU time is a batch every 40 ms."""
    return rank(workers=4, blocked=0, cpu=40, waits={w.QUEUED: 35}, core_use={"allowed": 1, "of_the_loop": 16})


def test_cpu_restricted():
    # With a core each they would give a batch every 10 ms.
    cause, gains, _ = diagnosed("cpu-restricted", held_to_one_core())
    assert cause.evidence == {"allowed_cores": 1, "given_cores": 16, "machine_cores": 16, "narrowed_by_job": True}
    assert "sched_setaffinity" in cause.advice
    assert gains["all 16 cores"] == approx((96 * 40 + 4 * 5) / (24 * 40 + 4 * 5))
    # Workers that are blocked have no use for more cores than the one.
    assert cause_of(rank(workers=4, blocked=40, core_use={"allowed": 1})) == "too-few-workers"


@pytest.mark.parametrize("launcher", ["taskset", "/usr/bin/taskset"])
def test_cores_that_the_launcher_withheld_are_not_blamed_on_the_job(launcher):
    cause = found("cpu-restricted", held_to_one_core(), command=[launcher, "-c", "0", "python", "train.py"])
    assert not cause.evidence["narrowed_by_job"]
    assert "Ask the scheduler or launcher" in cause.advice


def test_a_quota_restricts_the_cores_too():
    # The quota is 2 cores of 64, and twice that would halve the 20 ms between batches.
    quota = {"given": 2, "allowed": 2, "has_quota": True}
    one = rank(workers=4, blocked=0, cpu=40, waits={w.QUEUED: 15}, cores=64, core_use=quota)
    cause, gains, _ = diagnosed("cpu-restricted", one)
    assert "Raise the container's CPU limit" in cause.advice
    assert gains["4 cores"] == approx(2, rel=0.05)


def test_thread_oversubscription():
    # 4 workers each run 4 threads for 20 ms a batch. On 4 cores, those 80 ms are a batch every 20 ms.
    def pooled(cores, wait, on_python_threads=0.0, **use):
        use |= {"helpers": 60 / (wait + 5), "own": 80 / (wait + 5), "compute_threads": 4}
        work = {"stages": {"load": cost("loading", cpu=20, helpers=60)}, "waits": {w.QUEUED: wait}}
        seen = {"loading": Time(96, 1.92, 1.92, 0, 0, 7.68), "lines": Lines(on_other_threads=on_python_threads)}
        return rank(workers=4, blocked=0, cpu=20, cores=cores, core_use=use, **work, **seen)

    cause, _, _ = diagnosed("thread-oversubscription", pooled(cores=4, wait=15))
    assert cause.evidence == {"threads_per_worker": 4, "cores": 4, "helper_cores": 3}
    assert "OMP_NUM_THREADS=1" in cause.advice
    assert cause_of(pooled(cores=32, wait=0)) == "consumer-bound"
    # No limit on thread pools reaches Python's threads, or those that come and go with each sample.
    assert cause_of(pooled(cores=4, wait=15, on_python_threads=5.5)) == "cpu-saturated"
    assert cause_of(pooled(cores=4, wait=15, helpers_in_pools=0.2)) == "cpu-saturated"


def test_gil_bound():
    # 4 threads each run Python for 40 ms a batch, one at a time. As processes they would give one every 10 ms.
    threads = {"workers": 4, "blocked": 120, "cpu": 40, "stages": {"load": cost("loading", cpu=40)}, "gil_waited": 1.0}
    cause, gains, _ = diagnosed("gil-bound", rank(**threads, model={"has_threads": True, "gil": 1.0}))
    assert cause.evidence == {"threads": 4, "gil_wait_share": approx(0.75)}
    assert "Processes would help" in cause.advice
    assert max(gains.values()) == approx((96 * 40 + 4 * 5) / (24 * 40 + 4 * 5))
    assert cause_of(rank(workers=4, blocked=0, cpu=40, model={"has_threads": True})) == "too-few-workers"


def test_shared_resource():
    # A lock is held for 20 ms a batch, so there is a batch every 20 ms, and each of 4 workers takes 80 ms over one.
    lock = SharedResource(capacity=1, alone=0.0025, crowded=0.01, sign="they finish in turn")
    stages = {"load": cost("loading", shared=20)}
    queued = {"workers": 4, "blocked": 80, "stages": stages, "shared_resource": lock, "kernel_waits": {"futex_wait": 9}}
    cause, gains, sentence = diagnosed("shared-resource", rank(**queued))
    assert cause.evidence == {"capacity": 1, "blocked_seconds_alone": 0.0025, "blocked_seconds": 0.01}
    assert "waiting for a lock" in cause.message
    assert "give each worker its own" in cause.advice
    assert gains["if the sample code ran twice as fast"] == approx(2, rel=0.02)
    assert gain(rank(**queued), num_workers=8) == approx(1, rel=0.02)
    assert "will not help" in sentence
    assert cause_of(rank(workers=4, blocked=80)) == "too-few-workers"


def test_idle_workers():
    # A stream of 1 shard keeps 1 of 4 workers busy: a batch every 40 ms, where all 4 would give one every 10.
    stream = {"workers": 4, "is_stream": True}
    one = rank(**stream, waits={w.LOADING_BLOCKED: 35}, model={"is_stream": True, "shards": 1}, workers_with_data=1)
    cause, gains, _ = diagnosed("idle-workers", one)
    assert cause.evidence == {"workers": 4, "workers_with_data": 1}
    assert "at least 4 shards" in cause.advice
    assert gains == {"even shards for all workers": approx((96 * 40 + 5) / (24 * 40 + 4 * 5))}
    assert cause_of(rank(**stream, model={"is_stream": True, "shards_itself": True})) == "too-few-workers"


def test_workers_are_idle_in_epochs_of_fewer_batches_than_there_are_workers():
    # 2 of 8 workers build an epoch's 2 batches, side by side.
    one = rank(workers=8, waits={w.LOADING_BLOCKED: [40, 0]}, epochs=48, workers_with_data=2)
    assert "smaller batches or longer epochs" in diagnosed("idle-workers", one)[0].advice


def test_buffer_fill():
    # A worker reads a batch in 10 ms and holds 10 back, so the first of an epoch's 24 takes 110 ms, and not 10.
    stream = {"workers": 1, "step": 10, "epochs": 4, "is_stream": True, "model": {"is_stream": True, "shards": 1}}
    reads, waits = [110] + [10] * 13 + [0] * 10, {w.LOADING_BLOCKED: [110] + [0] * 23}
    one = rank(**stream, blocked=reads, waits=waits, read_ahead=10, first_fetch=Cost(0.11))
    cause, gains, _ = diagnosed("buffer-fill", one)
    assert cause.evidence == {"buffered_samples": 80, "fill_seconds": 0.11}
    assert "smaller buffer" in cause.advice
    assert gains["a buffer that is already full"] == approx((110 + 240) / (10 + 240))
    assert cause_of(rank(**stream, blocked=10)) == "consumer-bound"


def test_stragglers():
    # 4 workers take 4 ms a batch, but 200 ms for one in 24. That one is asked for 8 steps, or 80 ms, ahead of its
    # turn, so the loop waits 120 ms for it. Spread evenly, loading would take 3 ms of each 10 ms step.
    slow = SlowFetches(count=4, share=1 / 24, usual=0.004, least=0.2, most=0.2, window=(1, 2), indices=[184])
    waits = {w.LOADING_BLOCKED: [0] * 23 + [120]}
    one = rank(workers=4, blocked=[4] * 23 + [200], step=10, waits=waits, slow_fetches=slow)
    cause, gains, _ = diagnosed("stragglers", one)
    assert cause.evidence == {"slow_fetches": 4, "usual_seconds": 0.004, "slowest_indices": [184]}
    assert "raise prefetch_factor" in cause.advice
    assert max(gains.values()) == approx((240 + 120) / 240, rel=0.02)
    assert cause_of(rank(workers=4, blocked=(23 * 4 + 200) / 24, step=10)) == "consumer-bound"


def pipeline(waits, stages, sources=(), settings=None, **more):
    """A DALI pipeline, with no Python workers unless it has a parallel source."""
    usual = {"py_num_workers": 1, "num_threads": 2, "prefetch_queue_depth": 2, "source_queue_depth": None}
    model = {"settings": {"batch_size": 8, **usual, **(settings or {})}, "sources": list(sources)}
    return rank(**{"workers": 0, "blocked": 0} | more, waits=waits, stages=stages, kind="dali", model_fields=model)


def test_shallow_prefetch():
    # The loop takes 8 batches at once and then works for 160 ms. A worker needs only 80 ms for 8, but has room to load
    # 1 ahead, so the loop waits 10 ms for each of the other 7.
    bursts = {"workers": 1, "blocked": 10, "step": [0] * 7 + [160]}
    one = rank(**bursts, waits={w.LOADING_BLOCKED: [0] + [10] * 7}, settings={"prefetch_factor": 1})
    cause, gains, _ = diagnosed("shallow-prefetch", one)
    assert cause.evidence["depth"] == 1
    assert "Raise prefetch_factor to 8" in cause.advice
    assert gains["prefetch_factor=8"] == approx((10 + 12 * 230) / (80 + 12 * 160))
    assert cause_of(rank(**bursts, waits={}, settings={"prefetch_factor": 8})) == "consumer-bound"


def test_dali_operators():
    # 40 ms of decoding on 2 threads is a batch every 20 ms. 8 threads would keep up with the step.
    decoding = {"stages": {"pooled operators": cost("operators", cpu=40)}, "operator_shares": {"decode": 1.0}}
    cause, gains, _ = diagnosed("dali-operators", pipeline({w.OPERATORS: 15}, **decoding, core_use={"own": 2}))
    assert cause.evidence == {"share_of_time": approx(0.75), "num_threads": 2, "operators": {"decode": 1.0}}
    assert "Raise num_threads from 2" in cause.advice
    assert gains["num_threads=8"] == approx((96 * 20 + 5) / (5 + 96 * 5))
    assert cause_of(pipeline({}, **decoding, settings={"num_threads": 8}, core_use={"own": 8})) == "consumer-bound"


def test_serial_source():
    # The loop's own thread calls the source for 15 ms before each 5 ms step. 3 workers would hide that, and
    # cost the loop the 0.12 ms that DALI's model assumes for dealing out each one's task.
    source = {"name": "read", "stateful": False, "per_batch": False, "parallel": False}
    serial = SerialLoading(source="read", source_seconds=96 * 0.015, all_sources_seconds=96 * 0.015)
    one = pipeline({w.SERIAL_SOURCE: 15}, {"serial": cost("source", blocked=15)}, [source], serial=serial)
    cause, gains, _ = diagnosed("serial-source", one)
    assert cause.evidence == {"source": "read", "share_of_time": approx(0.75)}
    assert "parallel=True" in cause.advice
    assert gains["a parallel source with no state, py_num_workers=3"] == approx(20 / (5 + 3 * 0.12), rel=0.03)
    quick = pipeline({w.SERIAL_SOURCE: 0.1}, {"serial": cost("source", blocked=0.1)}, [source])
    assert cause_of(quick) == "consumer-bound"


def sampled(ms, **more):
    """The sampler takes `ms` in the loop's thread for each batch, and the workers keep up."""
    stages, sampling = {"sampler": cost("sampler", cpu=ms)}, Time(96, 96 * ms / 1e3)
    return rank(blocked=2, waits={w.SAMPLER: ms}, stages=stages, sampling=sampling, sampler="Balanced", **more)


def test_slow_sampler():
    # 15 ms before each 5 ms step. Half of that would make 20 ms into 12.5.
    cause, gains, _ = diagnosed("slow-sampler", sampled(15))
    assert cause.evidence["sampler_seconds_per_batch"] == approx(0.015)
    assert "Make the sampler cheaper" in cause.advice
    assert gains["if the sampler code ran twice as fast"] == approx(20 / 12.5, rel=0.01)
    assert cause_of(sampled(0.1)) == "consumer-bound"


def in_short_epochs(part, ms, stages, **more):
    """12 epochs of 8 steps take 80 ms each, after a wait of `ms`. Loading is next to free."""
    return rank(blocked=1, step=10, epochs=12, waits={part: [ms] + [0] * 7}, stages=stages, **more)


def test_a_sampler_that_is_slow_once_in_each_epoch():
    one = in_short_epochs(w.SAMPLER, 80, {"draw": cost("sampler", cpu=80)}, sampling=Time(12, 12 * 0.08))
    cause, _, _ = diagnosed("slow-sampler", one)
    assert (cause.evidence["seconds_per_epoch"], cause.evidence["sampler_seconds_per_batch"]) == approx((0.08, 0))
    assert "Draw fewer indices" in cause.advice


def test_epoch_setup():
    cause, _, _ = diagnosed("epoch-setup", in_short_epochs(w.SET_UP, 80, {"prepare": cost("setup", cpu=80)}))
    assert cause.evidence == {"seconds_per_epoch": approx(0.08), "epochs": 12}
    assert cause.cost_seconds == approx(12 * 0.08, rel=0.06)
    assert "Keep large fields out" in cause.advice
    assert cause_of(in_short_epochs(w.SET_UP, 1, {"prepare": cost("setup", cpu=1)})) == "consumer-bound"


def test_worker_startup():
    # Workers that persist pay the 160 ms once, and not 12 times.
    slow = {"start-up": cost("startup", blocked=160)}
    cause, gains, _ = diagnosed("worker-startup", in_short_epochs(w.START_UP, 160, slow, start_method="spawn"))
    assert (cause.evidence["epochs"], cause.evidence["starting_seconds"]) == (12, approx(12 * 0.16))
    assert "Set persistent_workers=True" in cause.advice
    assert "imports the script again" in cause.message
    assert gains["persistent_workers=True"] == approx(12 * (160 + 81) / (160 + 12 * 81))
    assert cause_of(in_short_epochs(w.START_UP, 1, {"start-up": cost("startup", blocked=1)})) == "consumer-bound"


def received(ms, **more):
    """The loop takes `ms` to receive each batch, and the workers keep up."""
    return rank(blocked=2, waits={w.RECEIVING: ms}, stages={"receive": cost("transfer", cpu=ms)}, **more)


def test_transfer():
    # 15 ms before each 5 ms step. Half of that would make 20 ms into 12.5, and with no workers a batch takes 2 + 5.
    cause, gains, _ = diagnosed("transfer", received(15, memory=Memory(per_batch=2e6), tensors_per_batch=64))
    assert (cause.evidence["seconds_per_batch"], cause.evidence["largest_part"]) == (approx(0.015), w.RECEIVING)
    assert "Stack the samples" in cause.advice
    assert gains["if the transfer code ran twice as fast"] == approx(20 / 12.5, rel=0.01)
    assert gains["num_workers=0"] == approx(20 / 7, rel=0.01)
    assert cause_of(received(0.1)) == "consumer-bound"


def test_only_data_that_could_be_narrower_is_told_to_be():
    def advice(bytes_an_element):
        tensors = Tensors(elements=10**7, shown=bytes_an_element * 10**7)
        one = received(15, memory=Memory(per_batch=tensors.shown), tensors_per_batch=1, tensors=tensors)
        return found("transfer", one).advice

    assert "smallest type" in advice(4)
    assert "smallest type" not in advice(1)


def test_views_that_take_their_storage_along_are_told_once_whatever_the_cause():
    views = {"memory": Memory(per_batch=96e6), "tensors_per_batch": 4, "tensors": Tensors(10**6, 10**6, 95 * 10**6)}
    cause = found("transfer", received(15, **views))
    assert "show only 1 MB of the 96 MB" in cause.message and ".clone()" in cause.advice
    assert not found("oversized-views", received(15, **views))
    assert ".clone()" in found("oversized-views", rank(**views)).advice
    assert not found("oversized-views", rank(tensors=Tensors(10**8, 10**8, 2 * 10**7)))
