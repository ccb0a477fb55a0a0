import pytest
from running import traced, untraced

pytestmark = pytest.mark.needs("nvidia.dali")
PER_SAMPLE = ("ForkedSample", "SpawnedSample", "SerialSample", "Scheduled")
STATEFUL = ("ForkedIterable", "SpawnedIterable", "forked_generator", "spawned_generator")
PER_BATCH = ("ForkedBatch", "SpawnedBatch", "SerialBatch", "SerialIterable", *STATEFUL)


@pytest.fixture(scope="module", params=["run", "block"])
def run(request, tmp_path_factory):
    way_in = traced if request.param == "run" else untraced
    return way_in("pipelines.py", request.param, cwd=tmp_path_factory.mktemp("pipelines"))


def claims(run, source):
    """(epoch, batch, index, pid, tid, worker id) for each sample that the loop got."""
    return [
        (epoch, number, index, pid, tid, None if worker_id < 0 else worker_id)
        for epoch, batches in enumerate(run.said[source])
        for number, batch in enumerate(batches)
        for index, pid, tid, worker_id in batch
    ]


@pytest.mark.parametrize("source", PER_SAMPLE)
def test_every_call_is_a_sample_where_it_ran(run, source):
    samples = run.samples(source).select("epoch", "batch", "index", "pid", "tid", "worker_id")
    assert len(claims(run, source)) == 24
    assert sorted(row for row in samples.rows() if row[0] < 2) == claims(run, source)


@pytest.mark.parametrize("source", PER_BATCH)
def test_a_per_batch_source_has_one_fetch_a_batch_where_it_ran(run, source):
    fetches = run.spans(source, "fetch").filter(outcome="done").select("epoch", "batch", "pid", "tid", "worker_id")
    assert {row for row in fetches.rows() if row[0] < 2} == {(*row[:2], *row[3:]) for row in claims(run, source)}


@pytest.mark.parametrize("source", PER_SAMPLE + PER_BATCH)
def test_the_loops_epochs_and_batches_are_counted(run, source):
    assert run.delivered(source).select("epoch", "batch", "size").rows() == [
        (e, b, 4) for e in (0, 1) for b in range(3)
    ]


def test_a_stateful_source_gets_one_worker(run):
    assert [len(run.capture.workers_of(run.loader(source))) for source in STATEFUL] == [1] * 4
    assert len(run.capture.workers_of(run.loader("SpawnedSample"))) == 2


def test_python_function_is_timed_on_the_thread_that_runs_it(run):
    calls = run.spans("python", "python_function").head(4)
    assert [[tid, 1] for tid in calls["tid"]] == run.said["python_function"]
    assert set(calls["name"]) == {"report"}


def test_torch_is_not_imported_for_the_program(run):
    assert run.said["has_torch"] is False
