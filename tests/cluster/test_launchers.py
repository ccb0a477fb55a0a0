"""Each real launcher gives one report with every rank."""

import dataclasses
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from running import LOOPTRACE, execute, succeeded, with_only_loopback

pytestmark = [pytest.mark.slow, pytest.mark.needs("torch", "ip")]
TRAIN = Path(__file__).with_name("train.py")
RUN = [*LOOPTRACE, "run"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
NETWORK = {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def assert_every_rank(run, hosts=1):
    assert sorted((entry["rank"], entry["samples"]) for entry in run.summary["loaders"]) == [(0, 64), (1, 64)]
    assert run.summary["job"]["ranks"] == {"traced": 2, "expected": 2}
    assert len({process.host for process in run.capture.processes}) == hosts
    assert len(run.events("sample")) == 128


def in_its_own_folder(run):
    [folder] = run.folder.parent.glob("looptrace-runs/*")
    return dataclasses.replace(run, folder=folder)


def on_both(hosts, folder, command, env=lambda node: {}):
    def launch(node):
        local = {"LOOPTRACE_LOCAL_DIR": str(folder / f"disk-{node}")}
        return succeeded(execute([*hosts[node], *command(node)], folder, NETWORK | local | env(node)))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(launch, (0, 1)))


def torchrun(node):
    meeting = ["--master-addr=10.77.0.1", "--master-port=29500"]
    return [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}", *meeting, TRAIN]


@pytest.mark.needs("srun")
def test_srun(slurm, tmp_path):
    run = succeeded(execute([*slurm, "srun", "-n2", "--cpu-bind=cores", *RUN, TRAIN], tmp_path, NETWORK))
    assert_every_rank(run := in_its_own_folder(run))
    assert sorted(launch.machine["allowed_cores"] for launch in run.capture.launches) == [[0], [1]]
    assert run.stderr.count("Report:") == 1


@pytest.mark.needs("srun")
def test_looptrace_outside_srun_gets_the_tasks_on_its_own_node(slurm, tmp_path):
    command = [*slurm, *RUN, "-o", "run", "--", "srun", "-n2", sys.executable, TRAIN]
    assert_every_rank(succeeded(execute(command, tmp_path, NETWORK)))


@pytest.mark.needs("mpirun")
def test_mpirun(hosts, tmp_path):
    assert_every_rank(in_its_own_folder(succeeded(execute([*hosts[0], *MPIRUN, *RUN, TRAIN], tmp_path, NETWORK))))


@pytest.mark.needs("sbatch", "mpirun")
def test_mpirun_inside_sbatch(slurm, tmp_path):
    script = shlex.join(map(str, [*MPIRUN, *RUN, TRAIN]))
    run = execute([*slurm, "sbatch", "--wait", "-n2", "--output=log", "--wrap", script], tmp_path, NETWORK)
    assert run.status == 0, (tmp_path / "log").read_text()
    assert_every_rank(in_its_own_folder(run))


def test_torchrun_across_hosts(hosts, tmp_path):
    first, second = on_both(hosts, tmp_path, lambda node: [*RUN, "-o", "run", "--", *torchrun(node)])
    assert_every_rank(first, hosts=2)
    assert (first.stderr + second.stderr).count("Report:") == 1


def test_a_host_that_was_not_traced_is_missed(hosts, tmp_path):
    run, _ = on_both(hosts, tmp_path, lambda node: [*[*RUN, "-o", "run", "--"] * (node == 0), *torchrun(node)])
    assert "Only 1 of 2 ranks" in run.notes and "looptrace run -o /shared/run --" in run.notes


@pytest.mark.needs("accelerate")
def test_accelerate_across_hosts(hosts, tmp_path):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launch += ["--num_machines=2", "--main_process_ip=10.77.0.1", "--main_process_port=29501"]
    run, _ = on_both(hosts, tmp_path, lambda node: [*RUN, "-o", "run", "--", *launch, f"--machine_rank={node}", TRAIN])
    assert_every_rank(run, hosts=2)


@pytest.mark.needs("lightning")
def test_lightning_across_hosts(hosts, tmp_path):
    def variables(node):
        return {"MASTER_ADDR": "10.77.0.1", "MASTER_PORT": "29502", "WORLD_SIZE": "2", "NODE_RANK": str(node)}

    run, _ = on_both(hosts, tmp_path, lambda node: [*RUN, "-o", "run", TRAIN, "lightning"], variables)
    assert_every_rank(run, hosts=2)


@pytest.mark.needs("ray", "unshare", "ip")
def test_ray_train_on_a_local_cluster(tmp_path):
    command = with_only_loopback([*RUN, "-o", "run", TRAIN, "ray"])
    assert_every_rank(succeeded(execute(command, tmp_path, {"GLOO_SOCKET_IFNAME": "lo"})))
