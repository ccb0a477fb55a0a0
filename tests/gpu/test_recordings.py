"""The second half of `make test-gpu`: judges what `record_on_a_gpu.py` left in the folder LOOPTRACE_GPU_RECORDINGS.

Without that variable it judges a short recording that it makes of the stand-in, in a venv that has nothing but torch.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import bare_psutil
import psutil
import pytest
import record_on_a_gpu
from kernel_times import kernels_in
from packaging.requirements import Requirement
from record_on_a_gpu import CAPTURE, DALI, NAMES
from recordings import unpacked
from running import looptrace, succeeded
from scenarios import PROFILED, SCENARIOS

HERE = Path(__file__).parent
GIVEN = os.environ.get("LOOPTRACE_GPU_RECORDINGS")
JUDGED = NAMES if GIVEN else ["NeverSynchronises", CAPTURE]
LOOPS = [name for name in JUDGED if name in SCENARIOS]

pytestmark = [] if GIVEN else pytest.mark.needs("torch")
only_given = pytest.mark.skipif(not GIVEN, reason="rates need a quiet machine and whole runs: make test-gpu")
only_made_here = pytest.mark.skipif(bool(GIVEN), reason="tests the first half itself")


def with_its_needs(name, found):
    try:
        found[name] = distribution = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        return found
    for need in map(Requirement, distribution.requires or ()):
        if need.name not in found and (not need.marker or need.marker.evaluate({"extra": ""})):
            with_its_needs(need.name, found)
    return found


def bare_python(folder):
    """A venv without pip, with links to torch and to what torch requires."""
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/python*/site-packages")
    needs = with_its_needs("torch", {}).values()
    tops = {each.locate_file(file.parts[0]) for each in needs for file in each.files if file.parts[0] != ".."}
    for top in (top for top in tops if top.name != "__pycache__"):
        if top.name == "nvidia":  # a namespace, which DALI shares
            (site / top.name).mkdir()
            for part in (part for part in top.iterdir() if part.name != "dali"):
                (site / top.name / part.name).symlink_to(part)
        else:
            (site / top.name).symlink_to(top)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Runs Python there, in a copy of the checkout in which nothing has been compiled, with no compiler to find."""
    folder = tmp_path_factory.mktemp("bare")
    for part in ("looptrace", "tests/gpu"):
        shutil.copytree(HERE.parents[1] / part, folder / part, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    python = bare_python(folder / "venv")
    variables = {"PATH": str(python.parent), "HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    return lambda *words: subprocess.run([python, *words], cwd=folder, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def recordings(request, tmp_path_factory, alone):
    if GIVEN:
        return unpacked(Path(GIVEN), shutil.rmtree(runs := Path(GIVEN, "runs"), ignore_errors=True) or runs)
    packs, bare = tmp_path_factory.mktemp("packs"), request.getfixturevalue("bare")
    with alone():
        done = bare("tests/gpu/record_on_a_gpu.py", packs, "--stand-in", "--batches", "50", "--only", DALI, *JUDGED)
    assert done.returncode == 0, done.stdout + done.stderr
    return unpacked(packs, packs / "runs")


@pytest.fixture
def recording(recordings, name):
    assert name in recordings, "it was not recorded"
    truths = recordings[name].truths
    if why := truths.get("skipped") or (truths.get("failed") and "it failed, as the first test says"):
        pytest.skip(why)
    return recordings[name]


@pytest.mark.parametrize("name", JUDGED)
def test_it_ran_to_its_end(recordings, name):
    assert recordings[name].truths.get("failed") is None


@pytest.mark.parametrize("name", JUDGED)
def test_the_job_cannot_tell(recording):
    traced, untraced = (recording.truths[kind] for kind in ("traced", "untraced"))
    if recording.name == CAPTURE:
        assert traced["capture"] == untraced["capture"]
    else:
        assert traced[recording.name]["checksum"] == untraced[recording.name]["checksum"]
        assert traced[recording.name]["loss"] == pytest.approx(untraced[recording.name]["loss"], rel=1e-4)


@pytest.mark.parametrize("name", JUDGED)
def test_no_probe_failed(recording):
    notes = (note for process in recording.capture.processes for note in process.notes)
    assert [note for note in notes if note["topic"] == "probe-failed"] == [] and not recording.capture.is_damaged


@pytest.mark.parametrize("name", LOOPS)
def test_the_devices_wait_is_that_of_its_kernels_times(recording):
    ours, truth = recording.idle
    print(f"{recording.name}: the GPU was idle for {truth:.1%} of the time; looptrace says {ours:.1%}")
    assert ours == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("name", [name for name in LOOPS if SCENARIOS[name].style == "plain"])
def test_the_devices_waits_are_drawn_where_they_were(recording):
    print(f"{recording.name}: the GPU's waits are drawn within {recording.clock_error * 1e3:.2f} ms")
    assert recording.clock_error < 0.002


@pytest.mark.parametrize("name", LOOPS)
def test_the_cause_is_named_and_the_run_can_be_simulated(recording):
    loader, scenario = recording.loader(), SCENARIOS[recording.name]
    misses = [recording.loader(suffix)["self_check"]["error"] for suffix in ("", PROFILED)]
    print(f"{recording.name}: the self-check misses by {misses[0]:+.1%}, and {misses[1]:+.1%} under the profiler")
    assert loader["cause"] == scenario.cause
    assert max(map(abs, misses)) < (0.05 if GIVEN and not scenario.reads_loss_every else 0.15)
    if scenario.processes > 1:
        assert recording.loader(rank=0)["cause"] == "waiting-for-peer"


@pytest.mark.parametrize("name", LOOPS[:1])
def test_the_capture_is_as_full_as_that_of_looptrace_run(recording):
    gauges = set(recording.capture.readings["gauge"])
    assert gauges >= {"cpu", "resident", "descriptors", "cores", "machine_busy", "memory_available", "shm_used"}
    assert recording.truths["is_stand_in"] or "gpu_busy" in gauges
    assert recording.capture.stacks["process"].n_unique() > 1, recording.capture.no_stacks
    assert (succeeded(looptrace("report", "run", cwd=recording.run.parent)).folder / "report.html").exists()


@only_given
@pytest.mark.parametrize("name", [name for name in JUDGED if name != CAPTURE])
def test_tracing_does_not_slow_the_job(recording):
    print(f"{recording.name}: it took {recording.slowdown:+.1%} longer traced")
    assert recording.slowdown < 0.05


@only_given
@pytest.mark.parametrize("name", [*(name for name in LOOPS if SCENARIOS[name].reruns), DALI])
def test_predictions_are_borne_out_by_reruns(recording):
    setting = "num_threads" if recording.name == DALI else "num_workers"
    gains = recording.gains(setting)
    for value, (predicted, measured) in gains.items():
        print(f"{recording.name}: {setting}={value} gave x{measured:.2f}; looptrace predicted x{predicted or 0:.2f}")
    assert [predicted for predicted, _ in gains.values()] == pytest.approx([x for _, x in gains.values()], rel=0.15)


@only_given
@pytest.mark.parametrize("name", [DALI])
def test_more_threads_are_seen_to_help_the_decoder(recording):
    loader = recording.loader()
    assert loader["cause"] == "dali-operators" and loader["suggestions"][0]["settings"]["num_threads"] > 1


@only_made_here
def test_the_bare_venv_has_nothing_but_torch(bare, recordings):
    names = ["torch", "looptrace", "pip", "numpy", "psutil", "click", "polars", "msgspec", "rich", "pytest"]
    found = bare("-I", "-c", f"import importlib.util as u; print([name for name in {names} if u.find_spec(name)])")
    assert found.stdout == "['torch']\n" and recordings[DALI].truths["skipped"] == "DALI is not installed"


@only_made_here
def test_a_scenario_that_fails_or_hangs_is_kept_and_the_rest_go_on(tmp_path, monkeypatch):
    jobs = {
        "calibrate": """print('{"calibrate": {"rows_a_second": 0, "count": 1}}')""",
        "LoadingBound": "raise SystemExit('out of memory')",
        "Pinned": "import time; time.sleep(600)",
        "DeviceBound": """print('{"DeviceBound": {"rate": 1}}')""",
    }
    recorder = record_on_a_gpu.Recorder(tmp_path, is_stand_in=True, seconds=300, batches=None)
    monkeypatch.setattr(recorder, "_training", lambda pace, word, *_: [sys.executable, "-c", jobs[word]])
    assert not recorder.record("LoadingBound")
    with monkeypatch.context() as patch:
        patch.setattr(record_on_a_gpu, "_LONGEST_COMMAND_S", 1)
        assert not recorder.record("Pinned")
    assert recorder.record("DeviceBound")
    truths = {name: each.truths for name, each in unpacked(tmp_path, tmp_path / "runs").items()}
    assert "out of memory" in truths["LoadingBound"]["failed"] and "had not ended" in truths["Pinned"]["failed"]
    assert truths["DeviceBound"]["traced"] == truths["DeviceBound"]["untraced"] == {"DeviceBound": {"rate": 1}}


@only_made_here
def test_the_launchers_part_of_psutil_says_what_psutil_does():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        ours, theirs = (module.Process(os.getpid()) for module in (bare_psutil, psutil))
        for question in ("name", "ppid", "cpu_affinity"):
            assert getattr(ours, question)() == getattr(theirs, question)()
        assert child.pid in {each.pid for each in ours.children()} <= {each.pid for each in theirs.children()}
    with pytest.raises(bare_psutil.Error):
        bare_psutil.Process(child.pid)
    for ours, theirs in zip(bare_psutil.cpu_times(percpu=True), psutil.cpu_times(percpu=True), strict=True):
        assert (ours.user, ours.system) == pytest.approx((theirs.user, theirs.system), abs=5)
    assert bare_psutil.virtual_memory().available == pytest.approx(psutil.virtual_memory().available, rel=0.5)


@only_made_here
def test_kernels_are_taken_from_the_profilers_trace_and_put_on_the_hosts_clock():
    events = [
        {"cat": "user_annotation", "name": "wait", "ts": 5e6, "dur": 1e6},
        {"cat": "gpu_user_annotation", "name": "wait", "ts": 5e6, "dur": 9e6},
        {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 6e6, "dur": 5},
        {"cat": "gpu_memcpy", "name": "Memcpy HtoD (Pinned -> Device)", "ts": 6e6, "dur": 5e5},
        {"cat": "kernel", "name": "sm90_xmma_gemm", "ts": 7e6, "dur": 1e6},
        {"ph": "M", "name": "process_name"},
    ]
    assert kernels_in(events, [(100, 101)]) == [(101, 101.5, True), (102, 103, False)]
