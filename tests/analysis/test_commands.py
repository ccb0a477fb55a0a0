"""predict and compare, and the verdict's wording, on constructed runs."""

import io
import json

import pytest
from click.testing import CliRunner
from commands import flat, looptrace
from constructed import Job, Run, in_step, run_of, steady
from profiles import summarized

from looptrace.cli import commands
from looptrace.errors import LooptraceError
from looptrace.report.terminal import print_summary


def invoke(*words):
    runner = CliRunner()
    runner.mix_stderr = False  # as it is from Click 8.2 on
    return runner.invoke(commands, [*map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    costs = {"blocked": steady(10), "step": steady(7), "batches": 100}
    return {workers: run_of(tmp_path_factory.mktemp("run"), workers=workers, **costs).save() for workers in (2, 4)}


def test_predict_prints_json_with_a_range(runs):
    [prediction] = json.loads(looptrace("predict", runs[2], "--set", "num_workers=4", "--json").stdout)["predictions"]
    assert prediction["loader"] == "Items (train.py:7)" and prediction["settings"]["num_workers"] == 4
    assert prediction["low"] < prediction["samples_per_second"] == pytest.approx(390, rel=0.05)
    assert prediction["high"] > prediction["samples_per_second"]


def test_predict_alone_draws_the_curve_and_recommends(runs):
    output = invoke("predict", runs[2]).stdout
    assert "Recommended: num_workers=6" in output and "As a check" in output
    assert [line.split()[0] for line in output.splitlines() if line.endswith(" now")] == ["2"]


@pytest.mark.parametrize("spelling", ["persistent_workers=True", "persistent-workers = true", "PERSISTENT_WORKERS=1"])
def test_settings_are_read_as_people_type_them(runs, spelling):
    [prediction] = json.loads(invoke("predict", runs[2], "--set", spelling, "--json").stdout)["predictions"]
    assert prediction["settings"]["persistent_workers"] is True


def test_faster_takes_a_stage_by_any_of_its_names(runs):
    rates = [invoke("predict", runs[2], "--faster", f"{name}=2x", "--json").stdout for name in ("sample", "fetch")]
    assert rates[0] == rates[1] and json.loads(rates[0])["predictions"][0]["gain"] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "num_worker=2"], "Did you mean num_workers"),
        (["--set", "num_workers"], "not a name and a value"),
        (["--set", "num_workers=-1"], "whole number from 0 to 1024"),
        (["--set", "num_workers=999999999999"], "whole number from 0 to 1024"),
        (["--set", "num_workers=1,2"], "looptrace sweep"),
        (["--set", "cores=nan"], "a number from"),
        (["--set", "in_order=maybe"], "true or false"),
        (["--set", "num_threads=2"], "no loader in this run has num_threads"),
        (["--faster", "sampel=2"], "Did you mean sample"),
        (["--faster", "sample=0"], "a number from"),
        (["--loader", "val"], "This run has Items"),
    ],
)
def test_bad_input_gets_its_cause(runs, words, message):
    with pytest.raises(LooptraceError, match=message):
        invoke("predict", runs[2], *words)


def test_a_run_too_short_to_predict_from_says_so(tmp_path):
    with pytest.raises(LooptraceError, match="only 2 batches"):
        invoke("predict", run_of(tmp_path, batches=2, cpu=1).save())


def test_compare_shows_what_changed_and_can_fail_a_job(runs):
    faster = invoke("compare", runs[2], runs[4], "--fail-if-slower", "5%")
    assert faster.exit_code == 0
    assert all(part in flat(faster.stdout) for part in ("of wall time", "num_workers 2 4", "More workers will help"))
    assert "x faster (" in faster.stdout.splitlines()[-1]
    slower = invoke("compare", runs[4], runs[2], "--fail-if-slower", "5%")
    assert slower.exit_code == 1 and "% slower" in slower.stderr
    assert invoke("compare", runs[4], runs[2], "--fail-if-slower", "60").exit_code == 0
    assert invoke("compare", runs[4], runs[2]).exit_code == 0
    assert invoke("compare", runs[4], runs[2], "--fail-if-slower", "0.05").exit_code == 2


def test_compare_follows_a_renamed_loader_and_notices_a_lost_one(runs, tmp_path):
    renamed = run_of(tmp_path / "a", name="Other", blocked=steady(10), step=steady(7), batches=100).save()
    [pair] = json.loads(invoke("compare", runs[2], renamed, "--json").stdout)["loaders"]
    assert pair["change"] == pytest.approx(0)
    two_ranks = Run(tmp_path / "b", *in_step(Job(blocked=steady(99)), Job(rank=1, cpu=1), tied=False)).save()
    assert "missing from the second run" in invoke("compare", two_ranks, runs[2], "--fail-if-slower", "5%").stderr


def test_the_verdict_fits_80_columns_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    folder = run_of(tmp_path, name="[red]Évil\x1b[2J", blocked=steady(10)).save()
    print_summary(summarized(folder), "report.html", terminal := io.StringIO())
    shown = terminal.getvalue()
    assert "[red]Évil\\x1b[2J" in shown and "\x1b" not in shown
    assert max(map(len, shown.splitlines())) <= 80
    assert "More workers will help" in "".join(shown.splitlines()[:9])
