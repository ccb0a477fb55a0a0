"""Keras's PyDataset on the torch and JAX backends. tests/extras/tensorflow has the third."""

import json
import os
import sys
from pathlib import Path

import pytest
from published import conforming
from running import looptrace, succeeded, traced, untraced
from untraced import attached, costliest_line, place, started

pytestmark = [pytest.mark.slow, pytest.mark.needs("keras")]

SCRIPT = Path(__file__).parent / "scripts" / "pydatasets.py"
CASES = {
    "torch": ("alone", "threads", "processes", "predict", "fixed", "endless", "broken"),
    "jax": ("alone", "threads", "predict"),
}


def on(backend, **more):
    return {"KERAS_BACKEND": backend, **more}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {}

    def run_on(backend):
        if backend not in made:
            folder = tmp_path_factory.mktemp(backend)
            flags = ["--watch", "Slices.work"] * (backend == "jax")
            made[backend] = traced(SCRIPT, *CASES[backend], cwd=folder, flags=flags, env=on(backend))
        return made[backend]

    return run_on


every_backend = pytest.mark.parametrize("backend", CASES)


def entry(run, title, purpose="train"):
    (found,) = (x for x in run.summary["loaders"] if x["name"].startswith(title) and x["name"].endswith(f"{purpose})"))
    return found


@every_backend
def test_the_program_cannot_tell(runs, backend, tmp_path):
    assert runs(backend).said == untraced(SCRIPT, *CASES[backend], cwd=tmp_path, env=on(backend)).said


@every_backend
def test_each_dataset_is_one_loader_whose_batches_are_batches(runs, backend):
    """Neither the DataLoader that Keras puts around it is shown, nor a function in it that --watch names."""
    run = runs(backend)
    assert {loader["kind"] for loader in conforming("summary", run.summary)["loaders"]} == {"keras"}
    training, validation = entry(run, "Alone"), entry(run, "Alone", "validation")
    assert training["name"] == f"Alone ({place('alone', SCRIPT)}, train)"
    assert [(x["batches"], x["samples"], len(x["epochs"])) for x in (training, validation)] == [
        (60, 480, 2),
        (8, 64, 2),
    ]
    assert 0.005 <= training["stages"][0]["ms_per_sample"] / 1000 < 0.02 and training["wait_fraction"] > 0.4


@every_backend
def test_threads_get_the_users_line_and_the_price_of_more(runs, backend):
    loader = entry(runs(backend), "Threads")
    assert loader["resources"].startswith("2 threads") and costliest_line(loader) == place("reads", SCRIPT)
    assert loader["settings"].items() >= {"workers": 2, "use_multiprocessing": False, "max_queue_size": 10}.items()
    assert "lock" not in json.dumps(loader["breakdown"])


@every_backend
def test_each_batch_has_the_worker_that_loaded_it(runs, backend):
    """The batches hold their threads' ids. Keras may load some to build the model, and deliver them later."""
    run = runs(backend)
    (truth,) = (json.loads(line)["loaded_by"] for line in run.stderr.splitlines() if line.startswith('{"loaded_by'))
    batches = run.delivered("Slices").tail(30).join(run.capture.lanes, left_on="producer", right_on="lane")
    assert batches.sort("epoch", "batch")["tid"].to_list() == truth and len(set(truth)) >= 3


def test_processes_are_workers_with_their_hand_offs(runs):
    run = runs("torch")
    loader, batches = entry(run, "Processes"), run.delivered("Processes")
    assert (batches.height, batches["fetch_start"].null_count(), set(batches["worker_id"])) == (60, 0, {0, 1})
    assert set(batches["bytes"]) == {8 * 3 * 4} and (batches["fetch_end"] <= batches["wait_end"]).all()
    assert costliest_line(loader) == place("reads", SCRIPT)
    assert not [finding for finding in loader["findings"] if finding["kind"] in ("failure", "hazard")]


def test_a_setting_goes_where_the_class_can_take_it(runs):
    settings = [change for change in entry(runs("torch"), "Fixed")["changes"] if change["kind"] == "setting"]
    assert settings[0]["settings"]["workers"] > 1 and settings[0]["place"] == place("settings", SCRIPT)


def test_an_endless_dataset_has_the_epochs_that_fit_gives_it(runs):
    assert [epoch["samples"] for epoch in entry(runs("torch"), "Endless")["epochs"]] == [96, 96]


def test_an_error_reaches_the_program_and_the_report(runs):
    assert runs("torch").said["raised"] == "KeyError"
    assert "sample-raised" in [finding["id"] for finding in entry(runs("torch"), "Broken")["findings"]]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="processes need a second core to gain")
def test_threads_that_hold_the_gil_are_told_to_be_processes(tmp_path, alone):
    with alone():
        (loader,) = traced(SCRIPT, "held", cwd=tmp_path, env=on("torch")).summary["loaders"]
    if "other programs" in loader["verdict"]:
        pytest.skip("other programs held the cores that processes would need")
    assert loader["cause"] == "gil-bound" and "will not help" in loader["verdict"]
    assert loader["hotspots"][0]["function"].endswith("work")
    assert next(x for x in loader["changes"] if x["kind"] == "setting")["settings"]["use_multiprocessing"] is True


def test_settings_are_imposed_on_spawned_workers_and_not_on_the_wrapper(tmp_path):
    flags = ["--set", "workers=2", "--set", "max_queue_size=3", "--set", "num_workers=2"]
    run = traced(SCRIPT, "spawned", cwd=tmp_path, flags=flags, env=on("torch"))
    (loader,), batches = run.summary["loaders"], run.delivered("Processes")
    assert loader["settings"].items() >= {"workers": 2, "use_multiprocessing": True, "max_queue_size": 3}.items()
    assert run.loader("Processes").facts["start_method"] == "spawn"
    assert (batches.height, batches["fetch_start"].null_count()) == (30, 0)


def test_the_data_check_tells_a_harmless_change_from_a_harmful_one(tmp_path):
    runs = {"a": ([], {}), "b": (["--set", "workers=2"], {}), "c": ([], {"SCALE": "255"})}
    for name, (flags, more) in runs.items():
        command = ["run", "-o", name, "--check-data", *flags, SCRIPT, "pictures"]
        succeeded(looptrace(*command, cwd=tmp_path, env=on("jax", **more)))
    assert [looptrace("compare", "a", other, "--same-data", cwd=tmp_path).status for other in "bc"] == [0, 1]


@pytest.mark.parametrize(
    ("backend", "options"),
    [("torch", {"workers": 1}), ("jax", {"workers": 2}), ("jax", {"workers": 2, "use_multiprocessing": True})],
)
def test_attach_sees_one_loader_with_its_settings_and_line(backend, options, tmp_path):
    environment = os.environ | on(backend, OPTIONS=json.dumps(options))
    with started(sys.executable, SCRIPT, "for_ever", env=environment) as job:
        (loader,) = attached(job.pid, cwd=tmp_path, seconds=4).summary["loaders"]
    assert loader["name"] == f"Slices ({place('for ever', SCRIPT)})" and loader["settings"].items() >= options.items()
    assert 8 < loader["batches"] / loader["seconds"] < 26 * options["workers"] and loader["wait_fraction"] > 0.3
    assert costliest_line(loader) == place("reads", SCRIPT)
