"""Two hosts, as network namespaces with no way out, and a one-node Slurm on the first. Both need root."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from running import eventually

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node0(10.77.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
NodeName=node0 NodeAddr=10.77.0.1 CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1
PartitionName=all Nodes=node0 Default=YES State=UP
"""


@pytest.fixture(scope="session")
def hosts():
    """For each, the words that run a command there. The first is 10.77.0.1, and each has an `eth0`."""
    names = [f"looptrace-{os.getpid()}-{number}" for number in (0, 1)]

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add eth0 netns {names[0]} type veth peer name eth0 netns {names[1]}")
        for number, name in enumerate(names):
            for words in (f"address add 10.77.0.{number + 1}/24 dev eth0", "link set eth0 up", "link set lo up"):
                ip(f"-n {name} {words}")
            Path("/etc/netns", name).mkdir(parents=True)
            Path("/etc/netns", name, "hosts").write_text("127.0.0.1 localhost\n10.77.0.1 node0\n10.77.0.2 node1\n")
        yield [
            ["ip", "netns", "exec", name, "unshare", "--uts", "sh", "-c", f'hostname node{number} && exec "$@"', "sh"]
            for number, name in enumerate(names)
        ]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])
            shutil.rmtree(Path("/etc/netns", name), ignore_errors=True)


@pytest.fixture(scope="session")
def slurm(hosts):
    """The words that run a command on its node."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).chmod(0o755)
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        # Named, though unused: a namespace's own /sys has no cgroups for slurmd to detect.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(64))
        on_node = [*hosts[0], "env", f"SLURM_CONF={folder}/slurm.conf"]
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munged = [
            "munged",
            "--foreground",
            "--force",
            *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items()),
        ]
        daemons = [subprocess.Popen([*on_node, *munged])]
        try:
            eventually((folder / "munge.socket").exists)
            daemons += [subprocess.Popen([*on_node, daemon, "-D"]) for daemon in ("slurmctld", "slurmd")]
            eventually(lambda: b"idle" in subprocess.run([*on_node, "sinfo"], capture_output=True).stdout, 40)
            yield on_node
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()
