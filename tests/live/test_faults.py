"""Whatever becomes of the recording, the job gives the same results, and the user gets one warning."""

import functools
import os
import re
import sys

import pytest
from running import LOOPTRACE, SCRIPTS, SITES, Result, execute, in_namespace, on_python_path

SMALL_DISK = "mount -t tmpfs -o size=32m none disk"


@pytest.fixture(scope="module")
def untraced_output(tmp_path_factory):
    return functools.cache(
        lambda library: execute([sys.executable, SCRIPTS / "troubled.py", library], tmp_path_factory.mktemp("x")).stdout
    )


@pytest.fixture
def troubled(tmp_path, untraced_output):
    """Runs troubled.py under `run` or in a `block`, and returns the result and its one warning."""
    (tmp_path / "disk").mkdir()

    def troubled(way_in, library, *trouble, mount=None, env=None):
        script = [SCRIPTS / "troubled.py", library]
        start = (
            [*LOOPTRACE, "run", "-o", "disk/run", *script] if way_in == "run" else [sys.executable, *script, "block"]
        )
        command = [*start, *trouble]
        if mount:
            command = in_namespace(mount, command, afterwards="cp -r disk kept")
        done = execute(command, tmp_path, env)
        assert (done.status, done.stdout) == (3, untraced_output(library)), done.stderr
        assert done.stdout.count("\n") == 3 and "Traceback" not in done.stderr
        warnings = re.findall(r"(?ms)^(?:looptrace: |  Note  )(.*?)(?=^\S|^$|\Z)", done.stderr)
        warnings = [" ".join(text.split()) for text in warnings if not text.rstrip().endswith("...")]
        (warning,) = (text for text in warnings if "report.html was left out" not in text)  # The disk is too small.
        return Result(done.status, done.stdout, done.stderr, tmp_path / ("kept" if mount else "disk") / "run"), warning

    return troubled


def case(way_in, library, *rest):
    return pytest.param(way_in, library, *rest, marks=pytest.mark.needs({"dali": "nvidia.dali"}.get(library, library)))


@pytest.mark.parametrize(("way_in", "library"), [case("run", "torch"), case("block", "dali")])
def test_a_disk_that_fills_for_a_while_gives_a_report_of_what_came_before(troubled, way_in, library):
    run, warning = troubled(way_in, library, "fill", "free", mount=SMALL_DISK)
    assert warning.startswith("Recording stopped early (No space left on device)")
    (loader,) = run.summary["loaders"]
    assert 40 <= loader["batches"] < 120
    assert not {"worker-died", "worker-stalled", "idle-workers"} & {finding["id"] for finding in loader["findings"]}
    assert run.capture.samples.filter("unfinished").is_empty()


@pytest.mark.parametrize(("way_in", "library"), [case("run", "dali"), case("block", "dali")])
def test_a_disk_that_stays_full_has_no_room_for_the_report(troubled, way_in, library):
    _, warning = troubled(way_in, library, "fill", mount=SMALL_DISK)
    assert "the report could not be written" in warning and "No space left on device" in warning


@pytest.mark.parametrize(("way_in", "library"), [case("run", "dali"), case("block", "dali")])
def test_a_disk_that_is_full_already_lets_the_job_run_untraced(troubled, way_in, library):
    run, warning = troubled(way_in, library, mount=SMALL_DISK + " && head -c 32m /dev/zero > disk/filler")
    assert warning == "cannot write to disk/run (No space left on device), so nothing is traced."
    assert os.listdir(run.folder.parent) == ["filler"]


def test_so_does_a_limit_on_the_size_of_files(tmp_path):
    job = ["--", "sh", "-c", "echo finished; exit 3"]
    result = execute(["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *LOOPTRACE, "run", "-o", "run", *job], tmp_path)
    assert (result.status, result.stdout) == (3, "finished\n")
    assert result.stderr == "looptrace: cannot write to run (File too large), so nothing is traced.\n"


@pytest.mark.parametrize(
    ("way_in", "library", "path"), [case("run", "torch", "disk/run"), case("block", "dali", "disk/run/capture")]
)
def test_a_deleted_folder_stays_deleted(troubled, tmp_path, way_in, library, path):
    _, warning = troubled(way_in, library, "delete", path)
    assert "disk/run were deleted while the job ran" in warning
    assert not (tmp_path / path).exists()


@pytest.mark.needs("nvidia.dali")
def test_a_deleted_folders_records_on_a_local_disk_go_too(troubled, tmp_path):
    _, warning = troubled("run", "dali", "delete", "disk/run", env={"LOOPTRACE_LOCAL_DIR": str(tmp_path / "local")})
    assert "deleted" in warning
    assert os.listdir(tmp_path / "local") == []


def test_a_block_can_be_entered_inside_a_run_whose_folder_has_gone(tmp_path):
    (tmp_path / "job.py").write_text(
        "import looptrace, shutil\n"
        "with looptrace.span('x'): shutil.rmtree('run')\n"
        "with looptrace.trace('inner'): print('finished')"
    )
    result = execute([*LOOPTRACE, "run", "-o", "run", "job.py"], tmp_path)
    assert (result.status, result.stdout) == (0, "finished\n")
    assert "run were deleted while the job ran" in result.stderr


@pytest.mark.parametrize(
    ("way_in", "library", "package", "name"),
    [
        case("run", "torch", "torch.utils.data", "_MapDatasetFetcher"),  # missed as the probe is installed
        case("block", "torch", "torch.utils.data", "_task_info"),  # missed in the middle of the loop
        case("block", "dali", "nvidia.dali", "_iter_setup"),
        case("run", "dali", "nvidia.dali", "slice_start"),  # missed in every worker
    ],
)
def test_a_private_name_that_has_moved_is_named_and_no_cause_is(troubled, way_in, library, package, name):
    env = {"RENAME": f"{package}:{name}", **on_python_path(SITES / "renaming")}
    run, warning = troubled(way_in, library, env=env)
    assert "failed and turned itself off" in warning and name in warning
    for loader in run.summary["loaders"]:
        assert [finding["id"] for finding in loader["findings"]] == ["unknown"]
        assert loader["stages"] == loader["suggestions"] == loader["threads"] == []
