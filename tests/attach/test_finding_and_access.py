"""Which processes are the job, who may read them, and what is said when they cannot be watched."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from running import LOOPTRACE, eventually, execute, looptrace, succeeded
from untraced import PLAIN, TRAINING, attached, costliest_line, family, place, started, training

import looptrace as package
from looptrace.attach.jobs import job_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
NOBODY = 65534
ISOLATED = ["unshare", "--map-root-user", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]


def refusal(*words, cwd):
    result = looptrace("attach", *words, cwd=cwd)
    assert result.status == 2 and not list(Path(cwd).glob("looptrace-runs/*"))
    return result.stderr.splitlines()


def isolated(script):
    if execute([*ISOLATED, "true"], ".").status:
        pytest.skip("namespaces are not allowed here")
    return [*ISOLATED, "sh", "-c", script]


def test_one_sentence_for_what_cannot_be_watched(tmp_path):
    (line,) = refusal(2**22 + 1, cwd=tmp_path)
    assert f"there is no process {2**22 + 1}" in line
    with started("sh", "-c", "echo; exec sleep 1000") as other:
        eventually(lambda: family(other.pid)[0].name() == "sleep")
        assert refusal(other.pid, cwd=tmp_path) == [
            f"looptrace: process {other.pid} is sleep, which is not Python and has started none."
        ]
    assert "is not one process id" in refusal("12 13", cwd=tmp_path)[-1]
    assert "is not between" in refusal(1, "--for", "2h", cwd=tmp_path)[-1]


def test_a_job_that_is_being_traced(tmp_path):
    with started(*LOOPTRACE, "run", "-o", "traced", PLAIN, 10, 10, cwd=tmp_path) as launcher:
        for process in (launcher, family(launcher.pid)[-1]):
            (line,) = refusal(process.pid, cwd=tmp_path)
            assert f"already being traced. Use `looptrace top {tmp_path / 'traced'}`" in line
        assert "no loader has started yet" in succeeded(looptrace("top", launcher.pid, cwd=tmp_path)).stdout


def test_ranks_that_were_started_one_by_one_are_one_job_and_others_are_not():
    def rank(number, port):
        place = {"RANK": str(number), "WORLD_SIZE": "2", "MASTER_ADDR": "localhost", "MASTER_PORT": str(port)}
        return started(sys.executable, PLAIN, 10, 10, env={**os.environ, **place})

    with rank(0, 1) as first, rank(1, 1) as second, rank(0, 2) as stranger:
        assert job_of(first.pid) == [first.pid, second.pid]
        assert job_of(stranger.pid) == [stranger.pid]


@pytest.mark.needs("torch", "unshare")
def test_with_no_pid_it_takes_the_one_job_or_lists_them(tmp_path):
    job, attach = (shlex.join(map(str, x)) for x in ([sys.executable, TRAINING, "waiting"], [*LOOPTRACE, "attach"]))

    def start(name):
        return f"{job} > {name} 2> /dev/null & until [ -s {name} ]; do sleep 0.1; done"

    script = f"{attach}; {start('a')}; {attach} --for 1s -o run; {start('b')}; {attach}"
    result = execute(isolated(script), tmp_path)
    none, one, *_, several = (line for line in result.stderr.splitlines() if line.startswith("looptrace: "))
    assert "no job on this machine has loader workers" in none and "watching pid" in one
    assert "2 jobs have loader workers" in several and several.count("training.py") == 2
    assert result.summary["loaders"][0]["batches"]


@pytest.mark.needs("torch", "unshare")
def test_from_the_host_into_a_container(tmp_path):
    """The job has pids of its own, and its script's path holds another file on the host."""
    (inside := tmp_path / "app").mkdir()
    (inside / TRAINING.name).write_text("decoy = 0\n" * 200)
    os.utime(inside / TRAINING.name, (0, 0))
    script = f"mount -t tmpfs none {inside} && cp -p {TRAINING} {inside} && {sys.executable} {inside}/*.py waiting"
    with started(*isolated(script)) as container:
        workers = {each.pid for each in family(container.pid) if each.name() == "pt_data_worker"}
        result = attached(container.pid, cwd=tmp_path)
    (loader,) = result.summary["loaders"]
    assert {each.pid for each in result.capture.workers_of(result.capture.loaders[0])} == workers
    assert loader["name"] == f"Clips ({place('the loader')})" and costliest_line(loader) == place("the costly line")
    assert "time.sleep(self.sleep / 1000)" in [each["source"] for each in loader["hotspots"]]
    assert "decoy" not in json.dumps(result.summary)


@pytest.mark.needs("torch")
def test_killing_it_leaves_the_job_running(tmp_path):
    with training("waiting") as job:
        members = family(job.pid)
        with subprocess.Popen([*LOOPTRACE, "attach", str(job.pid)], cwd=tmp_path, stderr=subprocess.PIPE) as attach:
            attach.stderr.readline()
            attach.kill()
        assert family(job.pid) == members and not {"stopped", "tracing-stop"} & {x.status() for x in members}
        assert attached(job.pid, cwd=tmp_path).summary["loaders"][0]["batches"] > 10


@needs_root
@pytest.mark.needs("unshare", "setpriv")
def test_another_user_is_refused_and_the_command_that_it_gives_works():
    """This Python may lie in a folder that only root can enter, so the test lays open copies of those over them."""
    closed = {x for path in (sys.base_prefix, sys.prefix, package.__file__) for x in Path(path).resolve().parents}
    closed = sorted(folder for folder in closed if not folder.stat().st_mode & 1)
    with tempfile.TemporaryDirectory() as home, started(sys.executable, PLAIN, 10, 10) as job:
        os.chown(home, NOBODY, NOBODY)
        opening = ["true"]
        for number, folder in enumerate(closed):
            upper, work = (Path(home, f"{name}{number}") for name in ("upper", "work"))
            upper.mkdir(0o755), work.mkdir()
            opening.append(f"mount -t overlay none -o lowerdir={folder},upperdir={upper},workdir={work} {folder}")

        def run(*command, **env):
            return execute(
                ["unshare", "--mount", "sh", "-c", " && ".join([*opening, 'exec "$@"']), "sh", *command], home, env
            )

        if run("true").status:
            pytest.skip("mounts are not allowed here")
        as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        refused = run(*as_nobody, *LOOPTRACE, "attach", job.pid, "--for", "1s", "-o", "run", HOME=home)
        assert refused.status == 2 and f"process {job.pid}: " in refused.stdout and "cores in use" in refused.stdout
        sudo, *command = shlex.split(refused.stderr.partition("Run: ")[2])
        assert sudo == "sudo" and not refused.folder.exists()
        # What sudo would do: be root, and say who asked.
        result = succeeded(run(*command, SUDO_UID=str(NOBODY), SUDO_GID=str(NOBODY)))
        assert place("the loading", PLAIN) in [each["place"] for each in result.summary["hotspots"]]
        assert {file.stat().st_uid for file in (result.folder, *result.folder.rglob("*"))} == {NOBODY}
