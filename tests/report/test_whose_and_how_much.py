"""The page says whose figures it shows, and never claims more of the run than it has."""

import re

import pytest
from playwright.sync_api import expect
from reading import page_of, search, summary_of

pytestmark = pytest.mark.needs("torch", "chromium")


def pick(page, loader):
    page.locator(".loaders button", has_text=f"rank {loader['rank']} · {loader['name']}").click()


def test_flame_graphs_threads_and_phases_follow_the_rank(visit, recorded, tmp_path):
    summary = summary_of(run := recorded("two_ranks"))
    loaders = {loader["rank"]: loader for loader in summary["loaders"]}
    for rank, loader in loaders.items():
        loader["phases"] = [{"start": 1, "end": 2, "cause": "stragglers", "wait_fraction": 0.4 + rank / 10}]
    page = visit(page_of(run, tmp_path, summary))
    page.locator("#stacks").get_by_role("tab", name="Outside the loop").click()
    for rank, own, others in (0, "download", "unpack"), (1, "unpack", "download"):
        pick(page, loaders[rank])
        expect(page.locator("#stacks .scope")).to_contain_text(f"rank {rank}'s time")
        expect(page.locator(".frame", has_text=own)).to_have_count(1)
        expect(page.locator(".frame", has_text=others)).to_have_count(0)
        expect(page.locator("#threads h3")).to_contain_text(f"Rank {rank} had")
        expect(page.locator(".card", has_text="The wait changed")).to_contain_text(f"{40 + 10 * rank}%")


def test_loaders_from_one_helper_are_named_by_their_own_lines(visit, recorded):
    run = recorded("two_ranks")
    assert {loader["name"].partition(" ")[2] for loader in summary_of(run)["loaders"]} == {
        f"(two_ranks.py:{line})" for line in (37, 38, 39)
    }
    titles = visit(run).locator(".loaders button b")
    assert titles.evaluate_all("all => all.map(title => title.scrollWidth <= title.clientWidth)") == [True] * 6


def test_search_details_and_totals_say_whose_sample_it_is(visit, recorded):
    last = summary_of(run := recorded("two_ranks"))["loaders"][-1]
    title = f"rank {last['rank']} · {last['name']}"
    page = visit(run)
    pick(page, last)
    page.get_by_role("searchbox").fill("sample 7")
    expect(page.locator(".search output")).to_have_text("6 matches in 6 loaders")
    page.get_by_role("searchbox").press("Enter")
    for part in (".search output", ".inspector .about", ".journey h4"):
        expect(page.locator(part)).to_contain_text(title)
    for key in ("Escape", "r"):
        page.keyboard.press(key)
    expect(page.locator(".inspector dd").first).to_have_text(title)
    expect(page.locator(".totals")).to_contain_text(title)


def test_a_page_of_some_ranks_says_how_many_the_job_had(visit, recorded, tmp_path):
    page = visit(page_of(recorded("two_ranks"), tmp_path, ranks=[1]))
    expect(page.locator("header")).to_contain_text("2 ranks")
    expect(page.locator("#verdict")).to_contain_text("rank 1")
    search(page, "7")
    for key in ("Escape", "r"):
        expect(page.locator(".search output")).to_contain_text("1 of the job's 2 ranks")
        page.keyboard.press(key)
    for part in (".loaders", ".inspector"):
        expect(page.locator(part)).to_contain_text("1 of the job's 2 ranks")


def test_a_long_runs_page_gives_estimates_as_estimates(visit, recorded, tmp_path):
    page = visit(page_of(recorded("many_samples"), tmp_path, most_records=6000))
    timings = page.locator(".card", has_text="How long things took")
    expect(timings).to_contain_text(re.compile(r"Longest seen.*about [\d,]+00.*these are estimates"))
    expect(page.locator(".card", has_text="Slowest samples seen")).to_contain_text("may have been slower ones")
    expect(page.locator("#stacks .scope")).to_contain_text("some parts of this long run")
    for part in (".thinned", "#time"):
        expect(page.locator(part)).to_contain_text("estimated")


def test_a_run_that_outlasted_its_recording_is_not_called_whole(visit, recorded, tmp_path):
    summary = summary_of(run := recorded("many_samples")) | {"thinned_after": 1.0, "totals_only_after": 2.0}
    page = visit(page_of(run, tmp_path, summary))
    for section in ("#time", "#stacks", "#detail"):
        expect(page.locator(section)).to_contain_text("the first 2 s of the run")
    expect(page.locator("#detail")).to_contain_text("After 1 s, only some of the samples were timed")
