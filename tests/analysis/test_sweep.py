"""--set and sweep, on real loaders."""

import json

import pytest
from commands import SCRIPTS, flat, looptrace, trace
from versions import with_in_order

from looptrace.errors import LooptraceError
from looptrace.launch.reruns import Sweep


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
    assert "duplicate-rng" in [finding["id"] for finding in loaders["DALI pipeline"]["findings"]]
    curves = json.loads(looptrace("predict", tmp_path / "run", "--json").stdout)["predictions"][0]["curves"]
    assert [curve["setting"] for curve in curves] == ["py_num_workers", "num_threads"]


@pytest.mark.needs("torch")
def test_a_sweep_survives_a_setting_that_fails(tmp_path):
    flags = "--set", "num_workers=3,1,2", "--loader", "Train", "--repeats", "1", "--stop-after", "20batches"
    done = looptrace("sweep", *flags, "-o", "sweep", SCRIPTS / "tunable.py", "torch", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "will happen each time" in done.stderr.splitlines()[0] and "[3/3] num_workers=2" in done.stderr
    [table] = json.loads((tmp_path / "sweep" / "sweep.json").read_text())["loaders"]
    failed, *measured = table["rows"]
    assert "three is too many" in failed["error"] and "three is too many" in flat(done.stdout)
    assert table["predicted_from"] == "num_workers=1"
    for row in measured:
        assert min(row["samples_per_second"], row["steady_samples_per_second"], row["start_up_seconds"]) > 0
        assert row["predicted"]["low"] < row["predicted"]["high"] and row["error"] is None
    assert (tmp_path / "sweep" / "sweep.html").exists()


def test_repeats_are_interleaved_in_alternating_order():
    sweep = Sweep([], {"a": [1, 2], "b": [7]}, 3, [])
    assert [settings["a"] for settings in sweep.order] == [1, 2, 2, 1, 1, 2]
    with pytest.raises(LooptraceError, match="limit is 500"):
        Sweep([], {"a": [*range(100)], "b": [*range(100)]}, 1, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sweep", "--set", "workers=1,2"], "Did you mean num_workers"),
        (["run", "--set", "cores=2"], "looptrace predict"),
        (["sweep", "--set", "num_workers=1,2", "-o", "."], "is not empty"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, words, message):
    (tmp_path / "train.py").write_text("open('ran', 'w')")
    done = looptrace(*words, "train.py", cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
