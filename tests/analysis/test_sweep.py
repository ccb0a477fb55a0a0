"""--set and sweep, on real loaders."""

import json

import pytest
from commands import SCRIPTS, flat, looptrace, trace
from constructed import run_of, steady
from profiles import summarized
from versions import with_in_order

from looptrace.errors import LooptraceError
from looptrace.experiments.sweep import Sweep
from looptrace.experiments.sweep_table import tabulate
from looptrace.experiments.trial import Trial


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("flags", "workers_seen"),
    [
        (["--set", "num_workers=0"], [0, 0]),
        pytest.param(["--set", "num_workers=2", "--set", "in_order=false"], [2, 2], marks=with_in_order),
        (["--set", "num_workers=2", "--loader", "held"], [1, 2]),
    ],
)
def test_settings_are_imposed_and_stay_valid(tmp_path, flags, workers_seen):
    done, loaders = trace(tmp_path, "tunable.py", "torch", flags=flags)
    assert json.loads(done.stdout) == workers_seen == [loaders[n]["settings"]["num_workers"] for n in ("Train", "Held")]
    assert "had no effect" not in done.stderr


@pytest.mark.needs("nvidia.dali")
def test_settings_reach_a_pipeline_and_its_source(tmp_path):
    wanted = {"num_threads": 3, "py_num_workers": 2, "prefetch_queue_depth": 4, "source_queue_depth": 5}
    flags = [f"--set={name}={value}" for name, value in {**wanted, "num_workers": 7}.items()]
    done, loaders = trace(tmp_path, "tunable.py", "dali", flags=flags)
    assert json.loads(done.stdout) == [3, 2]
    assert wanted.items() <= loaders["DALI pipeline"]["settings"].items()
    assert done.stderr.count("had no effect") == 1 and "num_workers=7 had no effect" in done.stderr
    assert "Did you mean py_num_workers?" in done.stderr
    assert "duplicate-rng" in [finding["id"] for finding in loaders["DALI pipeline"]["findings"]]
    curves = json.loads(looptrace("predict", tmp_path / "run", "--json").stdout)["predictions"][0]["curves"]
    assert [curve["setting"] for curve in curves] == ["py_num_workers", "num_threads"]


@pytest.mark.needs("torch")
def test_a_sweep_survives_a_setting_that_fails(tmp_path):
    flags = "--set", "num_workers=3,1,2", "--loader", "Train", "--repeats", "1", "--stop-after", "20batches"
    done = looptrace("sweep", *flags, "-o", "sweep", SCRIPTS / "tunable.py", "torch", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "will happen each time" in done.stderr.splitlines()[0] and "[4/5] num_workers=2" in done.stderr
    [table] = json.loads((tmp_path / "sweep" / "sweep.json").read_text())["loaders"]
    failed, *measured = table["rows"]
    assert (
        "MemoryError" in failed["error"] and "MemoryError" in flat(done.stdout) and "three is too many" in done.stderr
    )
    assert min(table["own_samples_per_second"].values()) > 0 and len(table["own_samples_per_second"]) == 2
    assert table["predicted_from"] == "num_workers=1"
    for row in measured:
        assert min(row["samples_per_second"], row["steady_samples_per_second"], row["start_up_seconds"]) > 0
        assert row["predicted"]["low"] < row["predicted"]["high"] and row["error"] is None
    assert (tmp_path / "sweep" / "sweep.html").exists()


@pytest.mark.parametrize(
    ("library", "workers"),
    [pytest.param(*case, marks=pytest.mark.needs(case[0])) for case in (("torchdata", 2), ("grain", 0))],
)
def test_a_setting_reaches_other_loaders_and_leaves_their_batches_as_they_were(tmp_path, library, workers):
    done, _ = trace(tmp_path, "tunable.py", library, flags=[f"--set=num_workers={workers}"])
    assert json.loads(done.stdout) == ["ndarray", bool(workers)] and "had no effect" not in done.stderr


def swept(folder, *runs):
    """Each run is the workers asked for, or None for the script's own one, and what differs in it."""
    trials = []
    for number, (asked, costs) in enumerate(runs):
        saved = run_of(folder / str(number), **{"workers": asked or 1, "blocked": steady(5), **costs}).save()
        trials.append(Trial({"num_workers": asked} if asked else {}, saved, summarized(saved)["loaders"], None))
    grid = [{"num_workers": workers} for workers in (2, 4)]
    return tabulate(grid, [trials[0], trials[-1]], trials[1:-1], None)["loaders"][0]


def test_a_row_whose_setting_had_no_effect_is_not_a_measurement(tmp_path):
    table = swept(tmp_path, (None, {}), (2, {}), (4, {"workers": 1, "blocked": steady(0.1)}), (None, {}))
    assert table["best"] == "num_workers=2" and table["doubt"] is None
    assert "had no effect" in table["rows"][1]["error"] and "samples_per_second" not in table["rows"][1]


def test_no_setting_is_best_if_the_order_of_the_runs_can_explain_it(tmp_path):
    warm = {"blocked": steady(0.1)}
    table = swept(tmp_path, (None, {}), (2, {}), (4, warm), (None, warm))
    assert table["best"] is None and "fills a cache" in table["doubt"]


def test_a_cache_that_the_warm_up_filled_leaves_no_doubt_of_the_order(tmp_path):
    table = swept(tmp_path, (None, {"blocked": steady(20)}), *((workers, {}) for workers in (2, 4, 4, 2, None)))
    assert table["best"] == "num_workers=4"


def test_repeats_are_interleaved_in_alternating_order():
    sweep = Sweep({"a": [1, 2], "b": [7]}, 3)
    assert [settings["a"] for settings in sweep.order[1:-1]] == [1, 2, 2, 1, 1, 2] and sweep.order[0] == sweep.order[
        -1
    ] == {}
    with pytest.raises(LooptraceError, match="limit is 500"):
        Sweep({"a": [*range(100)], "b": [*range(100)]}, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sweep", "--set", "num_worker=1,2"], "Did you mean num_workers"),
        (["run", "--set", "cores=2"], "looptrace predict"),
        (["sweep", "--set", "num_workers=1,2", "-o", "."], "is not empty"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, words, message):
    (tmp_path / "train.py").write_text("open('ran', 'w')")
    done = looptrace(*words, "train.py", cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
