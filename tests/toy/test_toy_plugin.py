"""A loader library that looptrace has never heard of gets every command, from a plug-in of its own alone."""

import json
import re
import shutil
from pathlib import Path

import pytest
from running import looptrace, on_python_path, succeeded

HERE = Path(__file__).parent
JOB = HERE / "train.py"
COUNTS = {"kind": "toyload", "name": "Shelf (train.py:20)", "samples": 96, "batches": 24}


def install(folder):
    """Lays both packages out as pip would, with the entry point that the plug-in's pyproject.toml declares."""
    site = folder / "site-packages"
    shutil.copytree(HERE / "library/toyload", site / "toyload")
    shutil.copytree(HERE / "plugin/looptrace_toyload", site / "looptrace_toyload")
    _, entry_points = (HERE / "plugin/pyproject.toml").read_text().split("project.entry-points.")
    (metadata := site / "looptrace_toyload-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: looptrace-toyload\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[" + entry_points.replace('"', ""))
    return on_python_path(site)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    return install(tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="module")
def run(tmp_path_factory, env, alone):
    with alone():
        return succeeded(looptrace("run", "-o", "run", JOB, cwd=tmp_path_factory.mktemp("toy"), env=env))


def the_loader(result):
    (loader,) = result.summary["loaders"]
    assert {name: loader[name] for name in COUNTS} == COUNTS
    return loader


def copy_of(run, folder):
    """The files keep their dates, so the saved profile still matches the records."""
    shutil.copytree(run.folder, folder / "run")
    return folder / "run/profile.msgpack"


def test_the_verdict_names_the_cause_and_prices_a_setting(run):
    loader = the_loader(run)
    assert loader["settings"] == {"batch_size": 4, "workers": 1, "queue_depth": 32}
    assert loader["cause"] == "too-few-workers"
    assert loader["findings"][0]["advice"] == "Raise workers from 1 in toyload.Loader."
    best = loader["suggestions"][0]
    assert best["settings"]["workers"] > 1
    assert 1.5 < best["gain"] < 6


def test_the_trace_has_every_sample_with_its_worker_and_batch(run):
    samples = [event["args"] for event in run.events("sample")]
    found = sorted((x["epoch"], x["index"], x["batch"], x["worker_id"]) for x in samples)
    assert found == [(epoch, index, index // 4, 0) for epoch in range(2) for index in range(48)]


def test_the_page_has_rows_for_the_loop_and_the_worker(run):
    page = (run.folder / "report.html").read_text("utf-8")
    bars = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["bars"]
    assert {"Training process", "Loading threads"} <= {row["section"] for row in bars["rows"] if row["loader"] == 0}
    assert bars["count"] >= 96 + 2 * 24  # each sample, wait and step


def test_set_imposes_its_settings(tmp_path, env):
    flags = "--set", "workers=4", "--set", "queue_depth=16"
    wider = succeeded(looptrace("run", "-o", "run", *flags, JOB, cwd=tmp_path, env=env))
    assert the_loader(wider)["settings"] == {"batch_size": 4, "workers": 4, "queue_depth": 16}
    assert {event["args"]["worker_id"] for event in wider.events("sample")} == {0, 1, 2, 3}


def test_predict_knows_that_a_short_queue_holds_workers_back(run, env):
    flags = "--set", "workers=8", "--set", "queue_depth=2"
    answer = succeeded(looptrace("predict", run.folder, "--json", *flags, cwd=run.folder.parent, env=env))
    (prediction,) = json.loads(answer.stdout)["predictions"]
    assert prediction["changes"] == {"workers": 8, "queue_depth": 2}
    assert 1.3 < prediction["gain"] < 2.5  # only two samples load at a time


def test_tune_measures_more_workers(tmp_path, env, alone):
    with alone():
        tuned = succeeded(looptrace("tune", "-o", "runs", "--max-runs", "3", JOB, cwd=tmp_path, env=env))
    assert re.search(r"In the loader, set .*workers=([2-9]|\d\d)", tuned.stdout), tuned.stdout


def test_without_the_plug_in_it_is_an_unknown_kind_until_the_plug_in_is_back(run, tmp_path, env):
    profile = copy_of(run, tmp_path)
    made_with_it = profile.read_bytes()

    without = succeeded(looptrace("report", "run", cwd=tmp_path))
    loader = the_loader(without)
    assert (loader["cause"], loader["suggestions"]) == ("unknown", [])
    assert "does not know loaders of the kind 'toyload'" in loader["verdict"]
    assert loader["wait_fraction"] == pytest.approx(the_loader(run)["wait_fraction"])
    assert without.summary["flaws"] == run.summary["flaws"]
    assert "damaged" not in without.stdout + without.stderr + without.notes
    assert (made_without_it := profile.read_bytes()) != made_with_it

    assert the_loader(succeeded(looptrace("report", "run", cwd=tmp_path, env=env)))["cause"] == "too-few-workers"
    assert profile.read_bytes() != made_without_it


def test_a_reader_that_cannot_be_imported_is_named_and_the_counts_are_kept(run, tmp_path):
    copy_of(run, tmp_path)
    env = install(tmp_path)
    (tmp_path / "site-packages/looptrace_toyload/reader.py").write_text("import no_such_module")
    report = succeeded(looptrace("report", "run", cwd=tmp_path, env=env))
    assert the_loader(report)["cause"] == "unknown"
    assert "The plug-in looptrace_toyload cannot read runs" in report.notes


def test_a_pool_that_no_setting_sizes_is_still_a_pool(tmp_path, alone):
    env = install(tmp_path)
    for file in (tmp_path / "site-packages/looptrace_toyload").glob("*.py"):
        file.write_text(re.sub(r" +settings=.*\n", "", file.read_text()))
    with alone():
        loader = the_loader(succeeded(looptrace("run", "-o", "run", JOB, cwd=tmp_path, env=env)))
    assert (loader["cause"], loader["findings"][0]["evidence"]["workers"]) == ("too-few-workers", 1)
