"""`run --check-data` and `compare --same-data`, as a user types them."""

import base64
import json
import re
import struct
import sys
import zlib
from pathlib import Path

import pytest
from published import conforming
from running import execute, looptrace, succeeded

SCRIPTS = Path(__file__).parent / "scripts"


def run(folder, *arguments, flags=("--check-data",), script="trains.py"):
    return succeeded(looptrace("run", "-o", "run", *flags, SCRIPTS / script, *arguments, cwd=folder))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    pytest.importorskip("torch")
    return {
        "plain": run(tmp_path_factory.mktemp("plain"), flags=["--no-report"]),
        "checked": run(tmp_path_factory.mktemp("checked")),
        "again": run(tmp_path_factory.mktemp("again"), flags=["--check-for", "0.5s", "--no-report"]),
        "shifted": run(tmp_path_factory.mktemp("shifted"), "shifted", flags=["--check-for", "0.5s", "--no-report"]),
    }


def compare(runs, before, after, *flags, **options):
    return looptrace("compare", runs[before].folder, runs[after].folder, *flags, cwd=runs[before].folder, **options)


def test_the_job_trains_on_and_prints_the_same(runs):
    assert runs["checked"].stdout == runs["plain"].stdout and runs["checked"].said["seen"]


def test_the_check_is_no_part_of_the_jobs_times(runs):
    summary = conforming("summary", runs["checked"].summary)
    assert summary["job"]["parts"]["checking the data"] > 1  # Validation's fell inside an epoch of the other loader.
    assert all(loader["seconds"] < 0.9 for loader in summary["loaders"]) and summary["flaws"] == []
    assert sorted(loader["samples"] for loader in summary["loaders"]) == [8, 24]


def test_the_run_holds_no_value_even_inside_its_fingerprints(runs):
    content = b"".join(path.read_bytes() for path in runs["checked"].folder.rglob("*") if path.is_file())
    sealed = [base64.b64decode(each) for each in re.findall(rb'"sealed": "([^"]+)"', content)]
    secrets = b"Zorblax", b"918273", struct.pack("d", 918273.5), b"batch['text']"
    assert len(sealed) == 2 and not any(secret in each for secret in secrets for each in (content, *sealed))
    assert all(len(zlib.compress(each)) >= len(each) for each in sealed)


def test_a_harmful_edit_fails_with_its_field_and_index(runs):
    done = compare(runs, "checked", "shifted", "--same-data", "--ignore", "1", "--json")
    data = conforming("compare", json.loads(done.stdout))["data"]
    fields = {each["name"]: each for each in data["loaders"][0]["fields"] if each["result"] != "identical"}
    assert done.status == 1 and list(fields) == ["batch['y']"] and fields["batch['y']"]["index"] == 7
    assert "batch['y'] has other values" in done.stderr and "index 7" in done.stderr


def test_the_same_job_passes_once_a_field_that_must_differ_is_ignored(runs):
    assert compare(runs, "checked", "again", "--same-data").status == 1
    done = compare(runs, "checked", "again", "--same-data", "--ignore", "batch[1]")
    assert done.status == 0 and done.stdout.splitlines()[-1].endswith(", the same data apart from batch[1]")
    mistyped = compare(runs, "checked", "again", "--same-data", "--ignore", "txet")
    assert mistyped.status == 2 and "batch['text']" in mistyped.stderr


def test_a_run_with_no_check_or_another_key_is_refused_by_name(runs):
    done = compare(runs, "checked", "plain", "--same-data")
    assert done.status == 2 and f"{runs['plain'].folder} holds no" in done.stderr and "--check-data" in done.stderr
    done = compare(runs, "checked", "again", "--same-data", env={"LOOPTRACE_DATA_KEY": "another key, long enough"})
    assert done.status == 2 and "do not open with the key" in done.stderr


def test_a_traced_block_checks_a_function_that_is_given_its_index(tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys, looptrace\n"
        "load = looptrace.watch(lambda index: [index * 2 + (index == int(sys.argv[2]))])\n"
        "with looptrace.trace(sys.argv[1], check_data=True):\n"
        "    for index in range(40): load(index)\n"
    )
    for name, wrong in (("a", -1), ("b", 31)):
        succeeded(execute([sys.executable, "job.py", name, wrong], tmp_path))
    assert [looptrace("compare", "a", other, "--same-data", cwd=tmp_path).status for other in "ab"] == [0, 1]


@pytest.mark.needs("nvidia.dali")
def test_dali_pipelines(tmp_path_factory):
    runs = {
        n: run(tmp_path_factory.mktemp("dali"), n, script="pipeline.py", flags=["--check-data", "--no-report"])
        for n in (1, 2)
    }
    assert "could not be checked: the script feeds it by hand" in runs[1].stderr
    loaders = json.loads(compare(runs, 1, 2, "--same-data", "--json").stdout)["data"]["loaders"]
    assert [loader["result"] for loader in loaders] == ["identical", "unknown"] and loaders[0]["compared"] == 16


@pytest.mark.needs("torch", "PIL")
def test_the_worked_example(tmp_path):
    done = execute([sys.executable, Path(__file__).parents[2] / "examples" / "prove_a_fix.py"], tmp_path)
    assert "image.draft" in done.stdout and "the same data" in done.stdout.splitlines()[-1], done.stderr
