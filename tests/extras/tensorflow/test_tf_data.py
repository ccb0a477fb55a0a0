"""tf.data pipelines, and Keras on the TensorFlow backend."""

import json
import os
import sys
from pathlib import Path

import pytest
from published import conforming
from running import traced, untraced
from untraced import attached, costliest_line, place, started

pytestmark = [pytest.mark.slow, pytest.mark.needs("tensorflow")]

SCRIPT = Path(__file__).parent / "scripts" / "pipelines.py"
PYDATASETS = Path(__file__).parents[1] / "keras" / "scripts" / "pydatasets.py"
CASES = (
    "callback",
    "native",
    "held",
    "generator",
    "unprefetched",
    "files",
    "restored",
    "in_a_graph",
    "mirrored",
    "fit",
)
KERAS_CASES = ("alone", "threads", "predict", "broken", "in_a_graph")
BACKEND = {"KERAS_BACKEND": "tensorflow"}


@pytest.fixture(scope="module")
def run(tmp_path_factory, alone):
    with alone():
        return traced(SCRIPT, *CASES, cwd=tmp_path_factory.mktemp("pipelines"), env=BACKEND)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return traced(PYDATASETS, *KERAS_CASES, cwd=tmp_path_factory.mktemp("fitted"), env=BACKEND)


def entry(run, mark, purpose=""):
    name = f"tf.data ({place(mark, SCRIPT)}{purpose})"
    (found,) = (loader for loader in run.summary["loaders"] if loader["name"] == name)
    return found


def stages(loader):
    return [(stage["name"], stage["function"]) for stage in loader["stream_stages"]]


def costliest_stage(loader):
    return max(loader["stream_stages"], key=lambda stage: stage["share"])


def first_setting(loader):
    return next(change for change in loader["changes"] if change["kind"] == "setting")


def logged(result):
    """What TensorFlow's C++ warned of, without each line's time."""
    return sorted(line.partition("]")[2] for line in result.stderr.splitlines() if line.startswith(("W0", "E0")))


def test_the_program_cannot_tell(run, tmp_path):
    plain = untraced(SCRIPT, *CASES, cwd=tmp_path, env=BACKEND)
    assert run.said == plain.said and len(run.said) == len(CASES) and logged(run) == logged(plain)


@pytest.mark.parametrize(
    ("case", "batches", "samples"),
    [("callback", 76, 600), ("native", 60, 960), ("generator", 30, 150), ("files", 40, 400), ("mirrored", 20, 160)],
)
def test_the_counts_and_the_wait_are_the_loops_own(run, case, batches, samples):
    loader = entry(run, case)
    (waited,) = (json.loads(line)[case] for line in run.stderr.splitlines() if line.startswith(f'{{"{case}"'))
    assert (loader["batches"], loader["samples"]) == (batches, samples)
    assert 0.6 * waited < loader["wait_fraction"] * loader["seconds"] < 1.2 * waited + 0.1


def test_a_callback_gets_its_line_and_its_map_the_setting(run):
    loader = entry(run, "callback")
    conforming("summary", run.summary)
    assert stages(loader) == [("range", None), ("numpy_function", "read"), ("map", "load"), ("batch", None)]
    assert costliest_stage(loader)["function"] == "read" and costliest_line(loader) == place("reads", SCRIPT)
    change = first_setting(loader)
    assert change["settings"]["num_parallel_calls"] > 1 and change["place"] == place("map", SCRIPT)
    assert loader["suggestions"][0]["gain"] > 1.5


def test_a_stage_with_no_python_is_timed_and_has_the_line_that_added_it(run):
    loader = entry(run, "native")
    stage = costliest_stage(loader)
    assert (stage["name"], stage["function"], stage["place"]) == ("map", "decode", place("decode", SCRIPT))
    assert stage["share"] > 0.8 and stage["elements_out"] == 960
    assert "on the CPU" in loader["stages"][0]["detail"]


def test_more_calls_are_not_advised_for_a_callback_that_holds_the_gil(run):
    loader = entry(run, "held")
    assert not [change for change in loader["changes"] if "num_parallel_calls" in (change["settings"] or {})]
    assert loader["cause"] in ("gil-bound", "cpu-saturated") and costliest_stage(loader)["function"] == "count_up"


def test_a_generator_is_a_source_that_no_setting_reaches(run):
    loader = entry(run, "generator")
    assert stages(loader) == [("from_generator", "records"), ("filter", "is_even"), ("map", "double"), ("batch", None)]
    assert loader["cause"] == "serial-source" and costliest_line(loader) == place("yields", SCRIPT)
    assert loader["stream_stages"][1]["elements_in"] == pytest.approx(300, rel=0.15)


def test_with_autotuning_off_only_callbacks_are_timed_and_a_prefetch_is_missed(run):
    loader = entry(run, "unprefetched")
    assert f"{loader['name']}: Only its Python callbacks are timed" in run.notes
    assert loader["settings"]["prefetch"] == 0 and loader["cause"] in ("shallow-prefetch", "too-few-workers")


def test_stages_before_a_full_cache_cost_nothing(run):
    (read,) = (stage for stage in entry(run, "files")["stream_stages"] if stage["function"] == "read")
    assert 100 < read["elements_out"] < 300 and entry(run, "files")["stream_stages"][1]["name"] == "TFRecordDataset"


def test_a_loop_inside_a_graph_is_said_to_be_unseen(run):
    assert f"The loop at {place('graph', SCRIPT)} takes its batches inside a tf.function" in run.notes


def test_under_fit_each_dataset_is_one_loader_with_whole_epochs(run):
    training, validation = entry(run, "fit", ", train"), entry(run, "fit", ", validation")
    assert [(x["samples"], x["exhausted"]) for x in training["epochs"]] == [(205, True)] * 3
    assert validation["samples"] == 48 and "wasted-loading" not in json.dumps(validation["findings"])


def test_settings_are_imposed_and_the_data_check_says_why_it_cannot_run(run, tmp_path):
    flags = ["--set", "num_parallel_calls=6", "--set", "prefetch=3", "--check-data"]
    changed = traced(SCRIPT, "callback", cwd=tmp_path, flags=flags)
    (loader,) = changed.summary["loaders"]
    assert loader["settings"].items() >= {"num_parallel_calls": 6, "prefetch": 3}.items()
    assert changed.said["callback"] == run.said["callback"]
    assert changed.capture.spans.filter(kind="fetch")["tid"].n_unique() >= 6
    assert "could not be checked: tf.data runs on TensorFlow's own threads" in " ".join(changed.stderr.split())


def test_a_pydataset_is_one_loader_and_the_program_cannot_tell(fitted, tmp_path):
    assert fitted.said == untraced(PYDATASETS, *KERAS_CASES, cwd=tmp_path, env=BACKEND).said
    assert {loader["kind"] for loader in fitted.summary["loaders"]} == {"keras"}
    for title in ("Alone", "Threads"):
        (loader,) = (x for x in fitted.summary["loaders"] if x["name"].startswith(title) and "train" in x["name"])
        assert (loader["batches"], loader["samples"]) == (60, 480) and loader["wait_fraction"] > 0.3
        assert costliest_line(loader) == place("reads", PYDATASETS)
    batches = fitted.delivered("Threads")
    assert set(batches["worker_id"]) == {0, 1} and (batches["fetch_end"] <= batches["wait_end"]).all()


def test_a_pydataset_that_is_read_inside_a_graph_gets_no_cause(fitted):
    assert "inside a tf.function" in fitted.summary_of("Fixed")["verdict"] and "steps_per_execution=1" in fitted.notes


def test_attach_sees_the_wait_and_the_callbacks_line(tmp_path):
    with started(sys.executable, SCRIPT, "for_ever") as job:
        (loader,) = attached(job.pid, cwd=tmp_path, seconds=4).summary["loaders"]
    assert loader["name"] == f"tf.data ({place('for ever', SCRIPT)})" and 0.25 < loader["wait_fraction"] < 0.85
    assert f"of their time at {place('reads', SCRIPT)}" in loader["explanation"]


def test_attach_sees_a_pydataset_that_a_thread_of_tf_data_loads(tmp_path):
    with started(sys.executable, PYDATASETS, "for_ever", env=os.environ | BACKEND | {"OPTIONS": "{}"}) as job:
        (loader,) = attached(job.pid, cwd=tmp_path, seconds=4).summary["loaders"]
    assert (loader["kind"], costliest_line(loader)) == ("keras", place("reads", PYDATASETS))
