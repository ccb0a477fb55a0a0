"""Jobs on several machines: parts, clocks and file systems."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from looptrace import format as fmt
from looptrace.cli import commands
from looptrace.launch.siblings import part_name
from looptrace.launch.staging import file_system, is_mappable
from looptrace.profile.clocks import align
from looptrace.read import read_run
from looptrace.report.chrome import with_unique_ids

STORED = Path(__file__).parents[1] / "stored" / "format-1"
SECOND = 10**9
IN_SBATCH = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}


def copy_as_host(target, host, later=0):
    """The stored run as another machine would have recorded it, with the very same pids."""
    (target / "capture").mkdir(parents=True)
    for path in STORED.glob("capture/*.ltc"):
        content = path.read_bytes().replace(b"stored-", f"{host}-".encode())
        *start, unix_time, _ = fmt.FILE_HEADER.unpack_from(content)
        header = fmt.FILE_HEADER.pack(*start, unix_time + later, host.encode())
        (target / "capture" / path.name.replace("stored", host)).write_bytes(header + content[len(header) :])
    return target


def report(*words):
    return CliRunner().invoke(commands, ["report", *map(str, words)])


def test_merged_hosts_keep_their_pids_apart_and_their_clocks_in_line(tmp_path):
    nodes = copy_as_host(tmp_path / "a", "node-a"), copy_as_host(tmp_path / "b", "node-b", later=SECOND // 10)
    assert report(*nodes, "-o", tmp_path / "run").exit_code == 0
    one, both = read_run(STORED), read_run(tmp_path / "run")
    assert (len(both.processes), both.samples.height) == (2 * len(one.processes), 2 * one.samples.height)
    starts = [[p.start for p in both.processes if p.host == host] for host in ("node-a", "node-b")]
    assert set(np.subtract(starts[1], starts[0])) == {SECOND // 10}

    events = json.loads((tmp_path / "run" / "trace.json").read_bytes())["traceEvents"]
    assert len({event["pid"] for event in events if event["ph"] == "X"}) == 2 * one.spans["pid"].n_unique()
    notes = json.loads((tmp_path / "run" / "summary.json").read_bytes())["notes"]
    assert any("Times from 2 hosts are lined up" in note for note in notes)


def test_a_thousand_hosts_with_the_same_pids_get_ids_that_perfetto_can_hold():
    threads = [(7, 7), (7, 8), (7, 5_000_007), (4_194_000, 4_194_000)]
    rows = [(2 * host + (pid > 7), pid, tid) for host in range(1000) for pid, tid in threads]
    real = pl.DataFrame(rows, ["process", "pid", "tid"], orient="row")
    lanes = with_unique_ids(real)
    assert lanes.head(4).equals(real.head(4)) and lanes["tid"].max() < 2 * 10**9  # where torch.profiler's begin
    assert (lanes["tid"].n_unique(), lanes["pid"].n_unique()) == (4000, 2000)
    assert (lanes["pid"] == lanes["tid"]).equals(real["pid"] == real["tid"])


def test_runs_of_different_jobs_are_not_merged(tmp_path):
    nodes = copy_as_host(tmp_path / "a", "node-a"), copy_as_host(tmp_path / "b", "node-b", later=3600 * SECOND)
    assert "they are not one job" in str(report(*nodes, "-o", tmp_path / "run").exception)
    assert "holds one of the runs to merge" in str(report(*nodes, "-o", tmp_path / "a").exception)
    assert not (tmp_path / "run").exists()


def test_a_part_left_by_an_earlier_job_is_left_out(tmp_path):
    copy_as_host(tmp_path / "part-0", "node-a", later=3600 * SECOND)
    copy_as_host(tmp_path / "part-1", "node-b")
    capture = read_run(tmp_path)
    assert {process.host for process in capture.processes} == {"node-a"}
    assert "part-1 had ended before" in capture.problems[0]


def test_the_same_records_in_two_parts_count_once(tmp_path):
    for part in ("part-0", "part-1"):
        shutil.copytree(STORED, tmp_path / part)
    assert read_run(tmp_path).samples.height == read_run(STORED).samples.height


TIMES, LENGTHS = st.integers(-(10**13), 10**13), st.integers(0, SECOND)


@given(booted=TIMES, wall_error=TIMES | LENGTHS, inside=st.tuples(*[LENGTHS] * 4))
def test_the_stated_uncertainty_holds_however_wrong_a_wall_clock_is(booted, wall_error, inside):
    barriers = {"a": (-inside[0], inside[1]), "b": (-inside[2] - booted, inside[3] - booted)}
    clocks = align({"a": 0, "b": booted + wall_error}, barriers, {})
    assert clocks.basis == "meeting"
    assert abs(clocks.offsets["b"] - booted) <= clocks.uncertainty <= sum(inside)


def test_without_a_meeting_only_ntp_gives_a_bound():
    bounds = [align({"a": 0, "b": 5}, {}, {"a": 2, "b": error}).uncertainty for error in (3, None)]
    assert bounds == [5, None] and align({"a": 0}, {}, {}).uncertainty == 0


@pytest.mark.parametrize(
    ("command", "variables", "name"),
    [
        ("python train.py", {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, None),
        ("python train.py", {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "5"}, "part-5"),
        ("python train.py", {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"}, "part-1"),
        ("python train.py", {**IN_SBATCH, "OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_RANK": "5"}, "part-5"),
        ("python train.py", {**IN_SBATCH, "PMI_SIZE": "8", "PMI_RANK": "5"}, "part-5"),
        ("python train.py", {"WORLD_SIZE": "2", "NODE_RANK": "1"}, "part-1.0"),
        ("python train.py", {"WORLD_SIZE": "4", "NODE_RANK": "1", "LOCAL_RANK": "1"}, "part-1.1"),
        ("torchrun --nnodes 1 --nproc-per-node 8 train.py", {}, None),
        ("torchrun --nnodes=1:4 --node_rank=3 train.py", {}, "part-3"),
        ("accelerate launch --num_machines 2 --machine_rank 0 train.py", {}, "part-0"),
    ],
)
def test_a_launcher_knows_when_it_is_one_of_several(monkeypatch, command, variables, name):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert part_name(command.split()) == name


def test_a_folders_file_system_is_that_of_its_innermost_mount(tmp_path):
    mounts = "/dev/a / ext4 rw 0 0\nfiler:/x /my\\040data nfs4 rw 0 0\ntmpfs /my\\040data/fast tmpfs rw 0 0\n"
    kinds = [file_system(Path(path), mounts) for path in ("/my data/runs", "/my data/fast/runs", "/my database")]
    assert kinds == ["nfs4", "tmpfs", "ext4"]
    assert not is_mappable(tmp_path / "absent")
