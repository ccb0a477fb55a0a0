"""Whether `compare` takes a difference in speed for real, and how it words that."""

import copy
import io
import re

import pytest
from constructed import run_of, steady, varying
from markdown_it import MarkdownIt

from looptrace.experiments.comparison import compare_runs
from looptrace.report.comparison import print_comparison, render_comparison


@pytest.fixture(scope="module")
def summary_of(tmp_path_factory):
    return lambda **costs: run_of(tmp_path_factory.mktemp("run"), **{"workers": 1, **costs}).summary()


@pytest.fixture(scope="module")
def slow_and_fast(summary_of):
    return summary_of(blocked=steady(12)), summary_of(blocked=steady(5))


def edited(summary, **fields):
    (summary := copy.deepcopy(summary))["loaders"][0].update(fields)
    return summary


def test_a_real_gain_is_given_with_its_range_in_either_direction(slow_and_fast):
    slow, fast = slow_and_fast
    assert re.fullmatch(r"2\.4x faster \(2\.3 to 2\.[45]\), data not checked", compare_runs(slow, fast)["headline"])
    assert compare_runs(fast, slow)["headline"].startswith("2.4x slower (2.3 to ")


def test_a_small_difference_counts_only_between_steady_runs(summary_of):
    assert compare_runs(summary_of(blocked=steady(11)), summary_of(blocked=steady(10)))["speed"]["result"] == "faster"
    drifting = [summary_of(blocked=lambda index, ms=ms: ms * (0.5 + index // 40 % 2)) for ms in (11, 10)]
    comparison = compare_runs(*drifting)
    assert comparison["speed"]["ratio"] == pytest.approx(1.1, rel=0.02)
    assert comparison["headline"].startswith("No change in speed beyond noise")


def test_runs_that_differ_only_by_chance_are_the_same(summary_of):
    runs = [summary_of(blocked=varying(5, spread=1.0, seed=seed)) for seed in range(4)]
    assert {compare_runs(runs[0], other)["speed"]["result"] for other in runs[1:]} == {"same"}


def test_short_runs_that_compute_are_allowed_the_drift_of_their_cores(summary_of):
    results = [
        compare_runs(*(summary_of(cpu=ms, batches=n) for ms in (115, 100)))["speed"]["result"] for n in (20, 300)
    ]
    assert results == ["same", "faster"]


def test_a_few_batches_prove_little(summary_of):
    runs = [summary_of(blocked=steady(ms), batches=3) for ms in (14, 10)]
    assert compare_runs(*runs)["speed"]["result"] == "same"


def causes(before, after):
    return [each["id"] for each in compare_runs(before, after)["speed"]["other_causes"]]


def test_reads_from_the_disk_that_did_not_recur_may_be_the_cause(slow_and_fast):
    slow, fast = slow_and_fast
    cold = edited(slow, disk_bytes=3e8)
    assert causes(slow, fast) == causes(cold, edited(fast, disk_bytes=3e8)) == []
    assert causes(cold, fast) == causes(fast, cold) == ["warm-cache"]
    assert "which a warm cache may explain" in compare_runs(cold, fast)["headline"]


def test_so_may_a_cache_that_the_first_epoch_filled(summary_of):
    loads = iter(range(10**6))
    filling = summary_of(blocked=lambda _: 12 if next(loads) < 240 else 3, epochs=2)
    assert causes(filling, summary_of(blocked=steady(3), epochs=2)) == ["warm-cache"]


def test_other_programs_are_named_only_if_they_took_enough(slow_and_fast, summary_of):
    crowded, quiet = (summary_of(workers=2, cpu=5, cores=2, hogs=hogs) for hogs in (3, 0))
    assert causes(crowded, quiet) == causes(quiet, crowded) == ["other-programs"]
    assert causes(edited(slow_and_fast[0], other_programs_share=0.15), slow_and_fast[1]) == []


def test_both_forms_end_with_the_headline_and_keep_names_as_text(slow_and_fast, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    comparison = compare_runs(*(edited(each, name="<b>[red]a|b\x1b") for each in slow_and_fast))
    print_comparison(comparison, terminal := io.StringIO())
    assert terminal.getvalue().splitlines()[-1] == comparison["headline"] and "\x1b" not in terminal.getvalue()
    page = MarkdownIt().enable("table").render(render_comparison(comparison))
    assert page.endswith(f"<strong>{comparison['headline']}</strong></p>\n")
    assert "&lt;b&gt;[red]a|b" in page and "<td>samples/s</td>" in page
