"""Grain and torchdata.nodes."""

import json

import pytest
from running import looptrace, traced, untraced

NAMES = ("threads", "gil", "inline", "processes")
LIBRARIES = [
    pytest.param("grain", marks=pytest.mark.needs("grain")),
    pytest.param("nodes", marks=pytest.mark.needs("torchdata")),
]


@pytest.fixture(scope="module", params=LIBRARIES)
def library(request):
    return request.param


@pytest.fixture(scope="module")
def run(library, tmp_path_factory, alone):
    with alone():
        return traced("chains.py", library, cwd=tmp_path_factory.mktemp(library))


def entry(run, name):
    return next(each for each in run.summary["loaders"] if each["id"] == NAMES.index(name))


def test_the_program_cannot_tell(run, library, tmp_path):
    assert run.said == untraced("chains.py", library, cwd=tmp_path).said


@pytest.mark.parametrize("name", NAMES)
def test_what_reached_the_loop_is_counted(run, library, name):
    loader, batches = entry(run, name), run.said[name]
    assert (loader["kind"], loader["batches"], loader["samples"]) == (library, len(batches), sum(map(len, batches)))


def test_each_element_has_its_thread_and_its_batch(run, library):
    busiest = run.capture.spans.filter(loader=0, kind="fetch", outcome="done", source=2 * (library == "nodes"))
    assert busiest.group_by("epoch", "batch").len()["len"].to_list() == [4] * 288
    assert set(busiest["worker_id"]) == {0, 1} and set(run.capture.lanes["role"].gather(busiest["lane"])) == {"loading"}


def test_elements_in_processes_have_their_workers(run):
    samples = run.capture.located_samples().filter(loader=3).drop_nulls("worker_id")
    assert samples.height == 96 and samples["pid"].n_unique() == 2 and set(samples["worker_id"]) == {0, 1}


@pytest.mark.parametrize(
    ("name", "cause"), [("threads", "too-few-workers"), ("inline", "too-few-workers"), ("gil", "gil-bound")]
)
def test_the_cause_is_named(run, name, cause):
    assert entry(run, name)["cause"] == cause


def test_the_line_is_named(run):
    assert entry(run, "threads")["hotspots"][0]["source"] == "time.sleep(0.004)"


def test_threads_help_with_waiting_and_not_with_python(run, library):
    setting = {"grain": "num_threads", "nodes": "num_workers"}[library]
    reply = json.loads(looptrace("predict", "run", "--set", f"{setting}=8", "--json", cwd=run.folder.parent).stdout)
    gains = {each["loader"]: each.get("gain") for each in reply["predictions"]}
    assert gains[entry(run, "threads")["name"]] > 1.5
    # A crowded host makes the GIL slow to change hands. The replay then misses the run, and withholds its gain.
    assert (gains[entry(run, "gil")["name"]] or 1) < 1.15


@pytest.mark.parametrize("library", LIBRARIES[1:], indirect=True)
def test_order_is_worth_nothing_when_elements_take_the_same_time(run):
    reply = json.loads(looptrace("predict", "run", "--set", "in_order=False", "--json", cwd=run.folder.parent).stdout)
    gains = {each["loader"]: each.get("gain") for each in reply["predictions"]}
    assert gains[entry(run, "threads")["name"]] == pytest.approx(1, abs=0.2)


@pytest.mark.needs("grain", "torchdata")
def test_settings_are_imposed(tmp_path):
    (tmp_path / "job.py").write_text(
        "import grain, torch\ntorch.set_vital = print\nfrom torchdata import nodes\n"
        "list(grain.MapDataset.range(9).to_iter_dataset())\n"
        "list(nodes.Loader(nodes.ParallelMapper(nodes.IterableWrapper(range(9)), abs, 1)))"
    )
    run = looptrace("run", "-o", "run", "--set", "num_threads=3", "--set", "num_workers=2", "job.py", cwd=tmp_path)
    settings = {loader["kind"]: loader["settings"] for loader in run.summary["loaders"]}
    assert (settings["grain"]["num_threads"], settings["nodes"]["num_workers"]) == (3, 2)


@pytest.mark.needs("grain")
def test_a_version_that_has_moved_its_internals_is_not_harmed(tmp_path):
    (tmp_path / "job.py").write_text(
        "import grain, looptrace\nfrom grain._src.python.dataset.transformations import prefetch\n"
        "dataset, moved = grain.MapDataset.range(9).to_iter_dataset(grain.ReadOptions(0, 0)), prefetch._getitem\n"
        "del prefetch._getitem\n"
        "with looptrace.trace('run'): print(list(dataset))"
    )
    run = untraced(tmp_path / "job.py", cwd=tmp_path, check=False)
    assert (run.status, run.stdout) == (0, f"{list(range(9))}\n") and "The probe for Grain failed" in run.notes
