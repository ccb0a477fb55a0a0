import pytest
from running import traced, untraced

pytestmark = pytest.mark.needs("torch")
WITH_WORKERS = ("Fork", "Spawn", "Forkserver")


@pytest.fixture(scope="module", params=["run", "block"])
def run(request, tmp_path_factory):
    way_in = traced if request.param == "run" else untraced
    return way_in("identities.py", request.param, cwd=tmp_path_factory.mktemp("identities"))


@pytest.mark.parametrize("title", [*WITH_WORKERS, "NoWorkers"])
def test_the_trace_agrees_with_what_samples_saw_of_themselves(run, title):
    claimed = [(number, *seen) for number, batch in enumerate(run.said[title]) for seen, _ in batch]
    events = [event for event in run.events("sample") if event["args"]["loader"].startswith(title + " ")]
    traced = [(e["args"]["batch"], e["args"]["index"], e["pid"], e["tid"], e["args"]["worker_id"]) for e in events]
    assert len(claimed) == 12
    assert sorted(traced) == sorted(claimed)


@pytest.mark.parametrize("title", [*WITH_WORKERS, "NoWorkers"])
def test_whoami(run, title):
    role = "main" if title == "NoWorkers" else "torch-worker"
    for (_, pid, tid, worker_id), identity in (sample for batch in run.said[title] for sample in batch):
        assert identity == [role, worker_id, pid, tid, 0]


def test_a_span_is_recorded_in_whichever_process_runs_it(run):
    spans = run.capture.spans.filter(kind="span", name="inside")
    assert sorted(spans["tid"]) == sorted(run.capture.located_samples()["tid"])


@pytest.mark.parametrize("title", WITH_WORKERS)
def test_a_workers_life_is_recorded_in_order(run, title):
    loader = run.loader(title)
    workers = run.capture.workers_of(loader)
    assert loader.facts["start_method"] == title.lower()
    assert sorted(worker.worker_id for worker in workers) == [0, 1]
    for worker in workers:
        spawn, init = (
            run.spans(title, kind).filter(worker_id=worker.worker_id).row(0, named=True)
            for kind in ("spawn", "worker_init")
        )
        first_sample = run.samples(title).filter(worker_id=worker.worker_id)["start"].min()
        assert spawn["start"] < init["start"] < init["end"] < worker.ready < first_sample < worker.end
        assert (spawn["value"] > 0) == (title != "Fork")  # bytes pickled
        assert worker.exit_status == 0


@pytest.mark.parametrize("title", WITH_WORKERS)
def test_a_batch_passes_through_every_stage_in_order(run, title):
    stages = (
        "sampler_start",
        "fetch_start",
        "collate_start",
        "fetch_end",
        "serialize_start",
        "receive_end",
        "wait_end",
    )
    batches = run.delivered(title)
    assert batches["size"].to_list() == [3] * 4
    for times in batches.select(*stages, "step_end").iter_rows():
        assert list(times) == sorted(times)
    assert batches["dispatch_start"].null_count() == 0


def test_the_launcher_samples_processes_and_the_machine(run):
    gauges = set(run.capture.readings["gauge"])
    assert gauges >= {"cpu", "thread_cpu", "private", "read", "cores", "threads", "descriptors", "shm_used"}
    assert run.capture.job.machine["cores"] >= 1
