"""A job that was started without looptrace gets an ordinary run and verdict."""

import json
import os
import signal
import subprocess
import sys

import pytest
from running import LOOPTRACE, SCRIPTS, looptrace, succeeded
from sampling import every_python, python
from untraced import PLAIN, TORCHRUN, attached, costliest_line, family, place, started, training

pytestmark = [pytest.mark.needs("torch"), pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_whole_job_is_found_from_a_worker(method, tmp_path):
    with training("waiting", f"start={method}") as job:
        workers = [each.pid for each in family(job.pid) if each.name() == "pt_data_worker"]
        result = attached(workers[-1], cwd=tmp_path)
    (loader,), (traced,) = result.summary["loaders"], result.capture.loaders
    assert result.summary["source"] == "attach" and not result.summary["flaws"]
    assert loader["name"] == f"Clips ({place('the loader')})"
    assert loader["settings"].items() >= {"num_workers": 2, "prefetch_factor": 2, "batch_size": 8}.items()
    assert {(x.worker_id, x.pid) for x in result.capture.workers_of(traced)} == set(enumerate(sorted(workers)))
    assert traced.facts["start_method"] == method
    assert 0.5 < loader["wait_fraction"] < 0.95 and 200 < loader["samples_per_second"] < 520
    assert costliest_line(loader) == place("the costly line")


def test_the_verdict_and_the_outputs(tmp_path, alone):
    with alone(), training("waiting") as job:
        result = attached(job.pid, cwd=tmp_path, seconds=3)
    (loader,), change = result.summary["loaders"], result.summary["changes"][0]
    assert loader["cause"] == "too-few-workers" and "More workers will help" in result.stdout
    assert change["settings"]["num_workers"] > 2 and change["gain"] > 1.5 and change["place"] == place("the loader")
    assert {"wait", "step", "fetch", "sampled"} <= {
        event.get("cat") for event in json.loads((result.folder / "trace.json").read_bytes())["traceEvents"]
    }
    assert not any(b"hunter2" in file.read_bytes() for file in result.folder.rglob("*") if file.is_file())
    for command in (["predict", "run"], ["export", "run", "--format", "speedscope"], ["compare", "run", "run"]):
        succeeded(looptrace(*command, cwd=tmp_path))


@pytest.mark.parametrize(
    ("words", "cause", "least_wait", "most_wait"),
    [
        (["keeping_up"], "consumer-bound", 0, 0.1),
        (["short_epochs"], "worker-startup", 0.5, 1),
        (["zipped"], "worker-startup", 0.3, 1),
        (["locked"], "shared-resource", 0.6, 1),
        (["one_shard"], "idle-workers", 0.8, 1),
        (["waiting", "workers=0"], "too-few-workers", 0.75, 0.97),
        (["prefetching", "step=16"], "too-few-workers", 0.35, 0.7),
        (["prefetching", "step=60"], "consumer-bound", 0, 0.1),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_causes(words, cause, least_wait, most_wait, tmp_path, alone):
    with alone(), training(*words) as job:
        (loader,) = attached(job.pid, cwd=tmp_path, seconds=3).summary["loaders"]
    assert loader["cause"] == cause
    assert least_wait <= loader["wait_fraction"] <= most_wait


def test_each_epoch_is_found_while_another_loader_stays_in_sight(tmp_path, alone):
    with alone(), training("beside_another") as job:
        fewer, more = sorted(x["batches"] for x in attached(job.pid, cwd=tmp_path, seconds=5).summary["loaders"])
    assert fewer > 0.6 * more


def test_every_rank_is_found_from_one(tmp_path, alone):
    with alone(), training("ranks", launcher=TORCHRUN) as job:
        result = attached(family(job.pid)[1].pid, cwd=tmp_path, seconds=3)
    causes = {loader["rank"]: loader["cause"] for loader in result.summary["loaders"]}
    assert causes == {0: "waiting-for-peer", 1: "too-few-workers"}


def test_the_parts_that_nodes_write_are_merged(tmp_path):
    """Each node's rank has a port of its own here, so that neither `attach` finds the other's."""

    def node(rank):
        return training("waiting", env={**os.environ, "RANK": str(rank), "WORLD_SIZE": "2"})

    with node(0) as first, node(1) as second:
        tasks = [
            subprocess.Popen(
                [*LOOPTRACE, "attach", str(job.pid), "--for", "3", "-o", "run"],
                cwd=tmp_path,
                env={**os.environ, "SLURM_PROCID": str(task), "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7"},
            )
            for task, job in enumerate((first, second))
        ]
        assert [task.wait() for task in tasks] == [0, 0]
    summary = json.loads((tmp_path / "run" / "summary.json").read_bytes())
    assert sorted(loader["rank"] for loader in summary["loaders"]) == [0, 1]


@pytest.mark.needs("nvidia.dali")
@pytest.mark.parametrize(("parallel", "cause"), [(1, "too-few-workers"), (0, "serial-source")])
def test_dali(parallel, cause, tmp_path, alone):
    with alone(), training("dali", f"parallel={parallel}") as job:
        result = attached(job.pid, cwd=tmp_path, seconds=3)
    (loader,), lanes = result.summary["loaders"], result.capture.lanes
    assert loader["cause"] == cause and costliest_line(loader) == place("the source's line")
    assert sorted(lanes.filter(role="worker")["worker_id"]) == [0, 1] * parallel
    assert sorted(lanes.filter(role="dali-pool")["thread_index"].unique()) == [0, 1]


@every_python
def test_a_job_with_no_loader_gets_its_lines_and_can_be_watched(version, tmp_path):
    with started(python(version), PLAIN, 90, 60) as job:
        unwatched = attached(job.pid, cwd=tmp_path, seconds=1).summary
        (loader,) = attached(job.pid, "--watch", "get_batch", cwd=tmp_path).summary["loaders"]
    assert not unwatched["loaders"] and place("the loading", PLAIN) in [x["place"] for x in unwatched["hotspots"]]
    assert "--watch get_batch" in " ".join(unwatched["notes"])
    assert 0.45 < loader["wait_fraction"] < 0.75 and 5 < loader["samples_per_second"] < 7.5
    assert costliest_line(loader) == place("the loading", PLAIN)


def test_calls_that_are_too_short_to_count_get_no_rate(tmp_path):
    with started(sys.executable, PLAIN, 1, 1) as job:
        result = attached(job.pid, "--watch", "get_batch", "--watch", "get_bacth", cwd=tmp_path)
    assert not result.summary["loaders"]
    assert "could not be counted" in result.notes and "No thread was seen in get_bacth" in result.notes


@pytest.mark.parametrize("ending", ["job", signal.SIGINT, signal.SIGTERM])
def test_what_was_seen_is_reported_however_the_watch_ends(ending, tmp_path):
    with training("waiting") as job:
        command = [*LOOPTRACE, "attach", str(job.pid), "--for", "10m", "-o", "run"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as attach:
            assert "watching" in attach.stderr.readline()
            succeeded(looptrace("top", job.pid, "--once", cwd=tmp_path))  # This takes long enough for some batches.
            for process in family(job.pid) if ending == "job" else ():
                process.kill()
            attach.send_signal(0 if ending == "job" else ending)
            assert attach.wait() == 0, attach.stderr.read()
    summary = json.loads((tmp_path / "run" / "summary.json").read_bytes())
    assert summary["loaders"][0]["batches"] > 10
    assert ("The job ended" in " ".join(summary["notes"])) == (ending == "job")


def test_top(tmp_path):
    with training("waiting") as job:
        lines = succeeded(looptrace("top", job.pid, cwd=tmp_path)).stdout.splitlines()
    assert lines[0].startswith("Clips (training.py:") and "samples/s" in lines[0] and "the loop waits" in lines[0]
    assert [line.split("pid")[0].strip() for line in lines[1:4]] == ["loop", "worker 0", "worker 1"]
    assert not list(tmp_path.iterdir())


@pytest.mark.needs("litdata", "torchdata", "iceoryx2")
@pytest.mark.parametrize("kind", ["Forked", "Threaded", "Sent"])
def test_each_kind_of_litdata_worker_is_seen(kind, tmp_path, alone):
    script = SCRIPTS / "resumable.py"
    with alone(), started(sys.executable, script, kind, "--endless", cwd=tmp_path) as job:
        (loader,) = attached(job.pid, cwd=tmp_path, seconds=4).summary["loaders"]
    assert loader["cause"] == "too-few-workers" and not loader["may_repeat_data"]
    assert costliest_line(loader) == place("labels a row", script)
