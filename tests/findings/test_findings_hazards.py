"""Each hazard, beside a twin that must not raise it."""

import pytest
from hand_built import found, rank, verdict

from looptrace.profile.evidence import Cache, Order, ProcessRecord

MB = 10**6


def snapshot(epoch=0, **fields):
    return {"epoch": epoch, "samples": [], "generators": {}, "scalars": {}, "lengths": {}, "stores": {}} | fields


def main(*snapshots):
    return ProcessRecord(pid=100, label="main process", snapshots=list(snapshots))


def worker(number, snapshots=(), **fields):
    return ProcessRecord(
        pid=200 + number, label=f"worker {number}", worker_id=number, epoch=0, snapshots=list(snapshots), **fields
    )


def inspected(*snapshots_by_worker, **fields):
    return rank(worker_records=[worker(*each) for each in enumerate(snapshots_by_worker)], **fields)


def yielding(*samples_by_worker):
    return inspected(*([snapshot(samples=list(samples))] for samples in samples_by_worker))


def test_duplicate_samples():
    hazard = found("duplicate-samples", yielding("abcdefgh", "ijklmnop", "abcdefgh"))
    assert (hazard.kind, hazard.changes_data) == ("hazard", True)
    assert hazard.evidence == {"workers": [0, 2], "identical": 8, "compared": 8}
    assert "get_worker_info()" in hazard.advice
    assert not found("duplicate-samples", yielding("abcdefgh", "ijklmnop"))


def test_data_with_few_distinct_values_is_not_duplicated():
    assert not found("duplicate-samples", yielding("abcdabcd", "dcbadcba"))


def drawing(*states_by_worker, only_orders=False, **fields):
    """Each letter is the generator's state: at the start, after one fetch, and at the end."""

    def seen(state):
        return snapshot(generators={"self.rng": (state, "sequence")}, only_orders=only_orders)

    return inspected(*(map(seen, states) for states in states_by_worker), **fields)


def test_duplicate_rng():
    hazard = found("duplicate-rng", drawing("abc", "abc"))
    assert (hazard.kind, hazard.changes_data) == ("hazard", True)
    assert hazard.evidence == {"generator": "self.rng", "workers": [0, 1]}
    assert "worker_init_fn" in hazard.advice
    assert not found("duplicate-rng", drawing("abc", "xyz"))


def test_workers_that_start_alike_share_their_numbers_however_unevenly_they_draw():
    assert found("duplicate-rng", drawing("abc", "ade"))


def test_a_generator_that_only_shuffles_may_be_alike_in_every_worker():
    assert not found("duplicate-rng", drawing("abb", "abb"))
    assert not found("duplicate-rng", drawing("abc", "abc", only_orders=True, is_stream=True))


def test_stale_worker_state():
    def crop_sizes(in_the_worker, persistent):
        sizes = [[snapshot(at, scalars={"crop": x}) for at, x in enumerate(each)] for each in ([64, 96], in_the_worker)]
        return inspected(sizes[1], main=main(*sizes[0]), epochs=2, settings={"persistent_workers": persistent})

    hazard = found("stale-worker-state", crop_sizes([64, 64], persistent=True))
    assert (hazard.kind, hazard.changes_data) == ("hazard", True)
    assert hazard.evidence == {"attributes": ["crop"], "epoch": 1}
    assert "multiprocessing.Value" in hazard.advice
    assert not found("stale-worker-state", crop_sizes([64, 96], persistent=True))
    assert not found("stale-worker-state", crop_sizes([64, 64], persistent=False))


def files_at(*offsets_and_sizes):
    return inspected(*([snapshot(files={"data.bin": each})] for each in offsets_and_sizes))


def test_shared_file_offset():
    hazard = found("shared-file-offset", files_at((0, 900), (512, 900)))
    assert (hazard.kind, hazard.changes_data) == ("hazard", True)
    assert hazard.evidence == {"file": "data.bin", "workers": [0, 1]}
    assert "os.pread" in hazard.advice
    assert not found("shared-file-offset", files_at((0, 900), (0, 900)))


def test_a_log_that_workers_append_to_is_no_shared_offset():
    assert not found("shared-file-offset", files_at((100, 100), (200, 200)))


def test_repeated_order():
    order = Order(epochs=3, distinct_orders=1, compared=64, distinct_samples=64)
    hazard = found("repeated-order", rank(epochs=3, order=order, sampler="DistributedSampler"))
    assert (hazard.kind, hazard.evidence) == ("hazard", {"epochs": 3, "compared": 64})
    assert "set_epoch" in hazard.advice
    assert not found("repeated-order", rank(epochs=3, order=order._replace(distinct_orders=3)))
    assert not found("repeated-order", rank(epochs=3, order=order._replace(distinct_samples=2)))
    assert not found("repeated-order", rank(epochs=3, order=order, is_evaluation=True))


def test_cache_lost():
    # Each of 3 epochs has 32 batches at 20 ms. With the cache kept, the last two go at the step's 5 ms.
    cache = Cache(name="self.seen", entries=128, samples=128, refills=2, distinct_samples=256)
    judged = verdict(rank(epochs=3, cache=cache))
    (hazard,) = (each for each in judged.findings if each.id == "cache-lost")
    assert (hazard.kind, hazard.evidence["cache"], hazard.evidence["fills"]) == ("hazard", "self.seen", 3)
    assert "persistent_workers=True keeps the cache" in hazard.advice
    assert judged.sentence.endswith("the dataset's cache dies with the workers.")
    gains = {each.label: each.prediction.gain for each in judged.suggestions}
    assert gains["persistent_workers=True"] == pytest.approx(3 * 20 / (20 + 5 + 5), rel=0.02)
    assert not found("cache-lost", rank(epochs=3, cache=Cache(name="self.seen", entries=128, samples=128)))


def test_batches_retained():
    check = {"epoch": 0, "batches": 64, "bytes": 2 * MB, "watched": 8, "alive": 8}
    hazard = found("batches-retained", rank(retained=[check]))
    assert (hazard.kind, hazard.evidence) == ("hazard", {"bytes_per_batch": 2 * MB, "batches": 64})
    assert "192 MB by the end of the epoch" in hazard.message
    assert "loss.item()" in hazard.advice
    assert not found("batches-retained", rank(retained=[check | {"alive": 1}]))
    assert not found("batches-retained", rank(retained=[check | {"bytes": 1000}]))


def growing(private, shared, start_method="fork", **fields):
    """Each of 2 workers' private and shared memory changes by so many MB between each of 11 readings."""
    pages = [(at, (10 + private * at) * MB, (1000 + shared * at) * MB) for at in range(11)]
    workers = [worker(number, pages=pages, warmed_up=1) for number in range(2)]
    return rank(worker_records=workers, start_method=start_method, **fields)


def test_memory_growth():
    hazard = found("memory-growth", growing(private=30, shared=-30))
    assert (hazard.kind, hazard.evidence) == ("hazard", {"copied_bytes_per_worker": 300 * MB, "workers": 2})
    assert "600 MB for 2 workers" in hazard.message
    assert "NumPy arrays" in hazard.advice
    assert not found("memory-growth", growing(private=30, shared=0))
    assert not found("memory-growth", growing(private=30, shared=-30, start_method="spawn"))


def test_a_little_copying_is_blamed_only_on_a_dataset_of_many_objects():
    assert found("memory-growth", growing(10, -10, main=main(snapshot(lengths={"self.paths": 10**6}))))
    assert not found("memory-growth", growing(10, -10, main=main(snapshot(lengths={"self.paths": 100}))))
