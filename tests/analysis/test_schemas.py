"""summary.json and each `--json` keep to their published schemas. The tests of `tune` and of the check do the rest."""

import shutil
from pathlib import Path

import pytest
from constructed import Job, Run, in_step, run_of, steady
from jsonschema import Draft202012Validator
from profiles import job_of, summarized
from published import conforming, schema_of

from looptrace.experiments.comparison import compare_runs
from looptrace.summary.predictions import predictions

STORED = sorted((Path(__file__).parents[1] / "stored").glob("format-*"))


@pytest.mark.parametrize("name", ["summary", "predict", "compare", "tune"])
def test_each_is_a_valid_schema_that_declares_what_it_requires(name):
    Draft202012Validator.check_schema(schema := schema_of(name))
    assert all(set(each["required"]) <= set(each["properties"]) for each in (schema, *schema["$defs"].values()))


def test_what_two_schemas_share_is_the_same_in_both():
    seen = {}
    for name in ("summary", "predict", "compare", "tune"):
        assert all(seen.setdefault(key, each) == each for key, each in schema_of(name)["$defs"].items()), name


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_real_runs(stored, tmp_path):
    summary = conforming("summary", summarized(shutil.copytree(stored, tmp_path / "run")))
    conforming("compare", compare_runs(summary, summary))


def test_ranks_an_unseen_device_and_predictions(tmp_path):
    ranks = Run(tmp_path / "a", *in_step(Job(blocked=steady(9)), Job(rank=1, cpu=1))).save()
    (unseen := run_of(tmp_path / "b", workers=1, blocked=steady(8))).jobs[0].main.note("accelerator", library="JAX")
    summaries = [conforming("summary", summarized(folder)) for folder in (ranks, unseen.save())]
    conforming("compare", compare_runs(*summaries))
    for job in map(job_of, (ranks, tmp_path / "b")):
        conforming("predict", predictions(job, {}, {}))
        conforming("predict", predictions(job, {"num_workers": 4}, {"sample": 2}))


def test_a_change_names_its_file_and_line(tmp_path):
    change = run_of(tmp_path, workers=1, blocked=steady(9)).summary()["changes"][0]
    assert (change["file"], change["line"], change["kind"]) == ("train.py", 7, "setting")


@pytest.mark.parametrize("edit", [{"undeclared": 1}, {"seconds": "1"}, {"loaders": [{}]}])
def test_a_summary_that_strays_is_caught(tmp_path, edit):
    with pytest.raises(AssertionError, match="does not allow"):
        conforming("summary", run_of(tmp_path, cpu=1, batches=8).summary() | edit)
