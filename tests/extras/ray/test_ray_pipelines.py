"""Datasets of many shapes, on a cluster that the script starts."""

import json
import sys

import polars as pl
import pytest
from ray_jobs import MARKS, SCRIPTS, costliest_line, entries, place, steps, traced, untraced
from running import execute, on_python_path, with_only_loopback

pytestmark = MARKS
SCRIPT = "ray_pipelines.py"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return traced(SCRIPT, tmp_path_factory.mktemp("pipelines"), "--check-data")


def entry(run, name):
    (found,) = entries(run, name)
    return found


def blocks(run, name, operator):
    return run.capture.spans.filter(loader=entry(run, name)["id"], kind="fetch", name=operator)


def test_the_loop_has_its_wait_and_every_batch_and_the_operator_has_its_function_and_lines(run):
    tasks = entry(run, "tasks")
    assert tasks["name"] == f"Ray Data ({place(SCRIPT, 'the loop over tasks')}, tasks)"
    assert (tasks["batches"], tasks["samples"], len(tasks["epochs"])) == (24, 480, 2)
    assert tasks["wait_fraction"] > 0.8
    read, download = steps(tasks)["range"], steps(tasks)["map"]
    assert (download["function"], download["place"]) == ("download", place(SCRIPT, "the download is added"))
    assert read["place"] == place(SCRIPT, "the read is added") and download["share"] > 0.6
    assert costliest_line(tasks)["place"] == place(SCRIPT, "the download's line")


def test_an_operators_time_is_what_ray_measured(run):
    downloads = blocks(run, "tasks", "map(download)")
    assert downloads["count"].to_list().count(40) == 12
    assert (downloads["end"] - downloads["start"]).sum() / 1e9 == pytest.approx(run.said["timed_by_ray"], rel=0.15)


def test_the_setting_is_priced_and_placed_at_its_operator(run):
    change = next(x for x in entry(run, "tasks")["changes"] if "concurrency" in (x["settings"] or {}))
    assert change["place"] == place(SCRIPT, "the download is added") and change["gain"] > 1
    assert change["text"].startswith("Set compute=ray.data.TaskPoolStrategy(size=")


def test_fused_steps_each_have_their_time_and_their_rows(run):
    found = steps(entry(run, "actor"))
    rows = {name: (found[name]["elements_in"], found[name]["elements_out"]) for name in found}
    assert [rows[x] for x in ("range", "filter", "flat_map", "map_batches")] == [
        (None, 240),
        (240, 120),
        (120, 240),
        (240, 240),
    ]
    assert (found["map_batches"]["function"], found["map_batches"]["place"]) == (
        "Embed",
        place(SCRIPT, "the actor is added"),
    )
    assert found["map_batches"]["share"] > 0.6


def test_what_an_actor_computes_on_its_other_thread_is_cpu_time_at_the_users_line(run):
    fused = blocks(run, "actor", "range > filter(is_even) > flat_map(twice) > map_batches(Embed)")
    assert fused["cpu"].sum() / 1e9 >= 0.9 * 12 * 0.1
    assert costliest_line(entry(run, "actor"))["place"] == place(SCRIPT, "the actor's line")


def test_a_slow_collate_fn_is_named_and_its_rows_are_counted_whatever_it_returns(run):
    collate = entry(run, "collate")
    assert (collate["batches"], collate["samples"]) == (40, 200)
    assert steps(collate)["collate"]["function"] == "Pad" and steps(collate)["collate"]["share"] > 0.7
    assert costliest_line(collate)["place"] == place(SCRIPT, "the collate's line")
    assert any("prefetch_batches" in change["text"] for change in collate["changes"])  # Unpriced on a busy machine.


def test_each_row_of_iter_rows_is_a_batch_and_rays_own_iterating_is_no_loader(run):
    assert (entry(run, "rows")["batches"], entry(run, "rows")["samples"]) == (50, 50)
    assert len(run.summary["loaders"]) == 7


def test_a_step_that_is_fused_into_a_shuffle_is_timed(run):
    assert steps(entry(run, "shuffle"))["map"]["elements_out"] == 40
    assert "random_shuffle gives nothing until it has all of its input" in run.notes


def test_a_function_that_raises_is_a_failure_and_a_cancelled_task_is_not(run):
    failures = {x["name"]: f for x in run.summary["loaders"] for f in x["findings"] if f["kind"] == "failure"}
    assert list(failures) == [entry(run, "failure")["name"]]
    assert "raised ValueError" in failures[entry(run, "failure")["name"]]["message"]
    assert blocks(run, "early", "map_batches(slow_after_the_first)").filter(outcome="seen_in_part").height == 1


def test_the_timeline_has_each_block_in_its_process_and_no_idle_daemon(run):
    events = json.loads((run.folder / "trace.json").read_bytes())["traceEvents"]
    downloads = [event for event in events if event["ph"] == "X" and event["name"] == "map(download)"]
    assert {event["pid"] for event in downloads} >= set(blocks(run, "tasks", "map(download)")["pid"])
    working = set(run.capture.spans.filter(pl.col("loader").is_not_null())["pid"])
    working |= {process.pid for process in run.capture.processes if process.shared_as}  # These served take_all().
    assert {event["pid"] for event in events if event["name"] == "process_name"} - {0} <= working
    assert len(run.capture.processes) > len(working) + 3


def test_check_data_says_why_it_cannot(run):
    assert "could not be checked: Ray's workers load it" in " ".join(run.stderr.split())


def test_the_program_gets_the_same_data_pickles_and_tracebacks_untraced(run, tmp_path):
    plain, said = untraced(SCRIPT, tmp_path).said, dict(run.said)
    assert said.pop("timed_by_ray") and plain.pop("timed_by_ray")
    assert said == plain
    assert not said["names_looptrace"] and said["is_stopped"] and said["traceback"][-1][0] == SCRIPT


def test_the_scripts_refuse_to_start_ray_beside_a_network(tmp_path):
    """The namespace has a second interface, which leads nowhere."""
    adding = 'ip link add unused type veth && exec "$@"'
    code = "from ray_cluster import local_cluster; local_cluster(1).__enter__()"
    command = with_only_loopback(["sh", "-c", adding, "sh", sys.executable, "-c", code])
    done = execute(command, tmp_path, on_python_path(SCRIPTS))
    assert done.status == 1 and "only loopback" in done.stderr
