import dataclasses
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from running import LOOPTRACE, SCRIPTS, execute, looptrace, succeeded, traced

pytestmark = pytest.mark.needs("torch")
SCRIPT = SCRIPTS / "ranks.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


def meeting_place():
    return ["--master-addr", "127.0.0.1", "--master-port", free_port()]


def together(folder, *launches):
    """Run commands at once, each with its environment. The result holds all that they printed."""
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda launch: succeeded(execute(launch[0], folder, LOOPBACK | launch[1])), launches))
    printed = {name: "".join(getattr(result, name) for result in results) for name in ("stdout", "stderr")}
    return dataclasses.replace(results[0], **printed)


def two_agents(folder, outputs, env=()):
    place = meeting_place()
    agents = ([*TORCHRUN, "--nnodes=2", "--node-rank", node, *place, SCRIPT] for node in (0, 1))
    commands = ([*LOOPTRACE, "run", "-o", output, "--", *agent] for output, agent in zip(outputs, agents, strict=True))
    return together(folder, *((command, dict(env)) for command in commands))


def assert_one_job(run):
    loaders = sorted(run.summary["loaders"], key=lambda entry: entry["rank"])
    assert [(entry["rank"], entry["samples"]) for entry in loaders] == [(0, 80), (1, 80)]
    for loader in run.capture.loaders:
        assert run.said[f"rank {loader.rank}"] == [loader.rank, run.capture.processes[loader.process].pid]
        assert [worker.rank for worker in run.capture.workers_of(loader)] == [loader.rank]
    assert loaders[0]["cause"] == "waiting-for-peer"
    assert "slow-rank" in [finding["id"] for finding in loaders[1]["findings"]]
    assert len(run.events("sample")) == 160


def test_torchrun(tmp_path):
    command = [*LOOPTRACE, "run", "-o", "run", "--", *TORCHRUN, "--nproc-per-node=2", *meeting_place(), SCRIPT]
    run = together(tmp_path, (command, {}))
    assert_one_job(run)
    assert sum(note["topic"] == "met" for process in run.capture.processes for note in process.notes) == 2


def test_multiprocessing_spawn(tmp_path):
    assert_one_job(traced("ranks.py", "spawn", cwd=tmp_path, env=LOOPBACK))


@pytest.mark.needs("accelerate")
def test_accelerate_launch(tmp_path):
    # Without MPI, this flag is how Accelerate starts several processes. The script itself asks for gloo.
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    place = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    assert_one_job(together(tmp_path, ([*LOOPTRACE, "run", "-o", "run", "--", *launch, *place, SCRIPT], {})))


def test_a_block_in_every_rank(tmp_path):
    run = together(tmp_path, ([*TORCHRUN, "--nproc-per-node=2", *meeting_place(), SCRIPT, "block"], {}))
    assert_one_job(run)
    assert [len(dataclasses.replace(run, folder=run.folder / f"part-{n}").summary["loaders"]) for n in (0, 1)] == [1, 1]


def test_two_agents_share_a_folder_that_they_do_not_map(tmp_path):
    run = two_agents(tmp_path, ["run", "run"], {"LOOPTRACE_LOCAL_DIR": str(tmp_path / "local")})
    assert_one_job(run)
    assert run.stderr.count("Report:") == run.stderr.count("the last to end writes the report") == 1
    assert run.summary["exit_status"] == 0 and len(run.capture.launches) == 2
    assert list((tmp_path / "local").iterdir()) == []


def test_two_agents_are_merged_later(tmp_path):
    run = two_agents(tmp_path, ["a", "b"])
    succeeded(looptrace("report", "a", "b", "-o", "run", cwd=tmp_path))
    assert_one_job(run)


def test_slurms_tasks_find_one_folder_and_their_ranks(tmp_path):
    (tmp_path / "task.py").write_text("import torch\nlist(torch.utils.data.DataLoader(range(6)))")
    step = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    run = together(tmp_path, *(([*LOOPTRACE, "run", "task.py"], {**step, "SLURM_PROCID": task}) for task in "01"))
    summary = dataclasses.replace(run, folder=tmp_path / "looptrace-runs" / "task-77.0").summary
    assert sorted((entry["rank"], entry["samples"]) for entry in summary["loaders"]) == [(0, 6), (1, 6)]
