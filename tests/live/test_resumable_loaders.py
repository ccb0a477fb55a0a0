"""litdata's StreamingDataLoader, with each kind of worker, and the state that a StatefulDataLoader saves."""

import pytest
from running import SCRIPTS, traced, untraced

SCRIPT = "resumable.py"
TITLES = ("Forked", "Threaded", "StreamingDataset", "Sent", "Documents")
pytestmark = pytest.mark.needs("litdata", "torchdata", "iceoryx2")


def place_of(comment):
    (line,) = (n for n, text in enumerate((SCRIPTS / SCRIPT).read_text().splitlines(), 1) if text.endswith(comment))
    return f"{SCRIPT}:{line}"


def rows(epochs):
    return [[[row for row, _ in batch] for batch in epoch] for epoch in epochs]


@pytest.fixture(scope="module")
def run(tmp_path_factory, alone):
    with alone():
        return traced(SCRIPT, *TITLES, cwd=tmp_path_factory.mktemp("resumable"))


def assert_each_batch_has_its_worker(run, title):
    fetches = run.spans(title, "fetch").join(run.delivered(title), on=["epoch", "batch"], how="semi")
    epochs = enumerate(run.said[title])
    told = [(epoch, n, batch[0][1], len(batch)) for epoch, batches in epochs for n, batch in enumerate(batches)]
    found = fetches.join(run.samples(title).group_by("epoch", "batch").len(), on=["epoch", "batch"])
    assert sorted(found.select("epoch", "batch", "tid", "len").rows()) == told
    assert run.summary_of(title)["samples"] == sum(size for *_, size in told)


@pytest.mark.parametrize("title", TITLES)
def test_each_batch_and_sample_has_its_worker(run, title):
    assert_each_batch_has_its_worker(run, title)


def test_a_resumed_epoch_begins_with_the_worker_whose_turn_it_was(tmp_path):
    assert_each_batch_has_its_worker(traced(SCRIPT, "Resumed", cwd=tmp_path), "Resumed")


def test_the_batches_are_those_of_an_untraced_run(run, tmp_path):
    plain = untraced(SCRIPT, *TITLES, cwd=tmp_path)
    assert [rows(run.said[title]) for title in TITLES] == [rows(plain.said[title]) for title in TITLES]


@pytest.mark.parametrize("title", ["Forked", "Threaded", "StreamingDataset"])
def test_litdata_gets_the_costly_line_and_more_workers(run, title):
    loader = run.summary_of(title)
    assert not loader["may_repeat_data"] and "cache-lost" not in {finding["id"] for finding in loader["findings"]}
    assert loader["hotspots"][0]["place"].endswith(place_of("# labels a row"))
    settings = [each["settings"] for each in loader["suggestions"]]
    assert any(each.get("num_workers", 0) > 2 for each in settings) and not any("in_order" in each for each in settings)


def test_saving_the_state_is_a_cost_of_each_batch_with_its_remedy_at_the_loader(run):
    loader = run.summary_of("Documents")
    assert loader["hotspots"][0]["place"].endswith(place_of("# saves the state"))
    line = loader["hotspots"][0]
    assert "snapshot_every_n_steps" in line["advice"] and line["advice_gain"] > 1.5
    assert line["edit_at"].endswith(place_of("# the loader"))


@pytest.mark.parametrize(("own", "imposed"), [(0, 3), (2, 0)])
def test_a_setting_makes_the_loader_that_editing_the_script_would(tmp_path, own, imposed):
    flags = [f"--set=num_workers={imposed}"]
    run = traced(SCRIPT, "Forked", cwd=tmp_path, flags=flags, env={"WORKERS": str(own)})
    edited = untraced(SCRIPT, "Forked", cwd=tmp_path, env={"WORKERS": str(imposed)})
    assert run.said["made"] == edited.said["made"] and rows(run.said["Forked"]) == rows(edited.said["Forked"])


def test_workers_that_litdata_stops_anyway_are_not_told_to_persist(run):
    assert not any("persistent_workers" in change["text"] for change in run.summary_of("Sent")["changes"])


def test_the_price_of_fewer_snapshots_counts_the_sending_of_the_state(run):
    line = run.summary_of("Documents")["hotspots"][0]
    assert line["advice_gain"] > line["gain"]
