import polars as pl
import pytest
from running import traced

pytestmark = pytest.mark.needs("torch")

BUDGET = 1_000_000
EXEMPT = 50_000  # the launcher's last notes, and the tallies


def within_budget(job, folder, *flags):
    run = traced("long_jobs.py", job, cwd=folder, flags=["--budget", "1MB", *flags])
    assert not run.capture.problems
    assert not (run.folder / "capture" / "scratch").exists()
    assert sum(path.stat().st_size for path in (run.folder / "capture").iterdir()) < BUDGET + EXEMPT
    return run


def assert_exact_totals(run, title):
    summary, truth = run.summary_of(title), run.said[title]
    assert (summary["samples"], summary["batches"]) == (truth["samples"], truth["batches"])
    assert 0.1 * truth["seconds"] < summary["seconds"] <= truth["seconds"]
    assert 0 < summary["wait_fraction"] <= 1


def test_near_the_budget_samples_are_thinned_and_every_batch_is_kept(tmp_path):
    run = within_budget("thinned", tmp_path)
    assert_exact_totals(run, "Numbers")
    assert run.delivered("Numbers").height == 80
    timed = run.samples("Numbers").group_by("batch").len().sort("batch")
    assert set(timed["len"]) == {1000}
    assert timed["batch"].to_list()[:20] == list(range(20))
    assert timed.height < 60 < timed["batch"].max()
    assert run.summary["thinned_after"] > 0 and run.summary["totals_only_after"] is None
    assert "neared their budget of 1 MB" in run.notes


def test_past_the_budget_totals_stay_exact_and_a_stall_is_still_noticed(tmp_path):
    run = within_budget("indexed", tmp_path, "--stall-after", "1s")
    assert_exact_totals(run, "Numbers")
    assert run.delivered("Numbers").height < run.said["Numbers"]["batches"]
    assert run.summary["thinned_after"] < run.summary["totals_only_after"] < run.summary["seconds"] - 4
    assert "only totals were kept" in run.notes
    assert "only totals: 25 samples in 3 batches" in run.notes
    assert "has been in sample 7" in " ".join(run.stderr.split())
    assert not {"worker-died", "worker-stalled"} & {f["id"] for f in run.summary_of("Numbers")["findings"]}


@pytest.mark.parametrize(
    ("job", "title"),
    [
        ("stream", "Ragged"),
        ("stream_in_the_loop", "Ragged"),
        pytest.param("read_ahead", "Numbers", marks=pytest.mark.needs("accelerate")),
    ],
)
def test_short_and_held_back_batches_are_counted_past_the_budget(tmp_path, job, title):
    run = within_budget(job, tmp_path)
    assert run.summary["totals_only_after"]
    assert_exact_totals(run, title)


def test_loaders_side_by_side_are_each_thinned_and_counted(tmp_path):
    run = within_budget("side_by_side", tmp_path)
    assert [run.summary_of(title)["samples"] for title in ("Ranges", "Numbers", "Early")] == [80_000, 80_000, 65]
    for title in ("Ranges", "Numbers"):
        assert (run.samples(title)["start"] > run.capture.budget.thinned_at).sum() > 500


def test_a_block_past_the_budget_does_not_take_the_jobs_totals_for_its_own(tmp_path):
    inner = within_budget("block_past_the_budget", tmp_path).said["inner"]
    (note,) = inner["notes"]
    assert "had spent its budget" in note and inner["loaders"] == []


@pytest.mark.needs("nvidia.dali")
def test_dalis_work_items_are_merged_and_still_all_counted(tmp_path):
    run = within_budget("pipeline", tmp_path)
    (summary,) = run.summary["loaders"]
    assert (summary["samples"], summary["batches"]) == (900 * 64, 900)
    if summary["dali_threads"]["level"] == "full":
        tasks = run.capture.spans.filter(kind="operator_task").drop_nulls("batch")
        items = tasks.group_by("batch").agg(pl.col("count").clip(1).sum()).sort("batch")["count"]
        assert 1 < tasks["count"].max() <= items[0]
        assert set(items.head(-2)) == {items[0]}  # the last two may straddle the end of the records


def test_short_lived_workers_leave_no_descriptors_and_little_disk(tmp_path):
    run = traced("long_jobs.py", "short_lived_workers", cwd=tmp_path)
    workers = run.capture.workers_of(run.loader("Numbers"))
    assert len(workers) == 100
    assert max(run.said["descriptors"][5:]) <= max(run.said["descriptors"][:5]) + 10  # a leak would add 50
    assert sum(path.stat().st_size for path in (run.folder / "capture").iterdir()) < 30_000 * len(workers)
