"""Keys, links, switching loaders and a phone, in Chromium."""

import re
import shlex

import pytest
from playwright.sync_api import expect
from reading import PHONE, length, link_of, page_of, page_with_a_finding, point, search, summary_of, training, view

import looptrace
from looptrace.read import read_run
from looptrace.report.html.page import render_page

pytestmark = pytest.mark.needs("torch", "chromium")


@pytest.fixture
def run(recorded):
    return recorded("two_loaders")


def the_long_wait(run):
    batch = training(looptrace.load(run).batches).filter(epoch=0, batch=9).row(0, named=True)
    return (batch["wait_start"] + batch["wait_end"]) / 2


def test_a_range_can_be_chosen_by_keys_alone(visit, run):
    page = visit(run)
    page.locator(".scroller").focus()
    for key in "ww[":
        page.keyboard.press(key)
    start = sum(view(page)) / 2
    for key in "dd]":
        page.keyboard.press(key)
    end = sum(view(page)) / 2
    flags = re.findall(r"--\w+ ([\d.]+)s", page.locator(".inspector .copy").inner_text())
    assert [1e9 * float(flag) for flag in flags] == pytest.approx([start, end], abs=0.01 * length(page))


def test_escape_leaves_the_search_box_and_only_a_second_one_clears_the_match(visit, run):
    page = visit(run)
    page.keyboard.press("/")
    page.keyboard.type("21")
    page.keyboard.press("Enter")
    before = length(page)
    for key in ("Escape", "w"):
        page.keyboard.press(key)
    assert length(page) == pytest.approx(before / 1.5)
    expect(page.locator(".inspector .about h4")).to_contain_text("sample 21")
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.locator(".inspector .about")).to_have_count(0)


def test_keys_work_after_any_button_but_not_while_the_timeline_is_out_of_sight(visit, run):
    page = visit(run)
    whole = view(page)
    page.keyboard.press("w")
    assert view(page) == whole
    page.mouse.click(*point(page, "loop", the_long_wait(run)))
    for button in (".culprit", ".journey tr.link >> nth=0", "nav >> text=Timeline", "header .theme"):
        page.locator(button).click()
        before = length(page)
        page.keyboard.press("w")
        assert length(page) == pytest.approx(before / 1.5), button


def test_a_bar_that_is_picked_in_the_details_comes_into_view(visit, run):
    page = visit(run, viewport={"width": 1280, "height": 500})
    sample = training(looptrace.load(run).samples).filter(index=37, epoch=0).row(0, named=True)
    page.mouse.click(*point(page, "loop", the_long_wait(run)))
    for key in "wwww" + 30 * "d":
        page.keyboard.press(key)
    assert view(page)[0] > sample["end"]
    page.locator(".culprit").evaluate("button => button.scrollIntoView()")
    page.locator(".culprit").click()
    start, end = view(page)
    assert start < sample["start"] and sample["end"] < end
    expect(page.locator(".row", has_text="worker 1").first).to_be_in_viewport()


def test_a_range_over_an_epochs_end_has_one_block_a_loader_and_exports_this_run(visit, run, looptrace, tmp_path):
    page = visit(run)
    page.locator(".scroller").focus()
    page.keyboard.press("r")
    expect(page.locator(".inspector dt", has_text="delivered")).to_have_count(3)
    expect(page.locator(".inspector dd", has_text=re.compile("^0 batches"))).to_have_count(0)
    _, *words = shlex.split(page.locator(".inspector .copy").inner_text())
    done = looptrace(*words, "-o", tmp_path / "range.json", cwd=tmp_path)
    assert done.returncode == 0 and "sample" in (tmp_path / "range.json").read_text(), done.stderr


def test_switching_loader_leaves_the_old_ones_finding_behind(visit, run, tmp_path):
    page = visit(page_with_a_finding(run, tmp_path)[0])
    whole = view(page)
    page.get_by_role("button", name="Show on the timeline").first.click()
    expect(page.locator(".inspector .message")).to_be_visible()
    page.locator(".loaders button").nth(1).click()
    expect(page.locator(".inspector .message")).to_have_count(0)
    assert view(page) == pytest.approx(whole)
    search(page, "21")
    page.locator(".loaders button").nth(0).click()
    expect(page.get_by_role("searchbox")).to_have_value("")


def test_a_link_holds_the_loader_the_zoom_and_the_range(visit, run):
    page = visit(run)
    page.locator(".loaders button").nth(1).click()
    page.locator(".scroller").focus()
    for key in "wwdrs":
        page.keyboard.press(key)
    start, end = view(page)
    page.wait_for_url(re.compile(f"view={int(start) // 1000}"))
    colleagues = visit(run, "#" + page.url.partition("#")[2])
    expect(colleagues.locator("#verdict .eyebrow b")).to_have_text(summary_of(run)["loaders"][1]["name"])
    expect(colleagues.locator(".inspector .copy")).to_have_text(page.locator(".inspector .copy").inner_text())
    assert view(colleagues) == pytest.approx((start, end))


def test_a_link_holds_the_searched_sample_and_the_rows_as_they_were_left(visit, run):
    short = {"viewport": {"width": 1280, "height": 600}}
    page = visit(run, **short)
    search(page, "21")
    page.get_by_role("searchbox").press("Enter")
    page.locator(".fold", has_text="Training process").first.click()
    page.locator(".scroller").evaluate("rows => rows.scrollTop = 55")
    colleagues = visit(run, link_of(page), **short)
    expect(colleagues.locator(".search output")).to_contain_text("2 of 2")
    expect(colleagues.locator(".journey h4")).to_contain_text("Sample 21, in batch 5 of epoch 1")
    assert colleagues.locator(".outline").inner_text() == page.locator(".outline").inner_text()
    assert colleagues.locator(".scroller").evaluate("rows => rows.scrollTop") == 55
    assert view(colleagues) == pytest.approx(view(page))


def test_a_link_holds_a_findings_caption(visit, run, tmp_path):
    page = visit(page_with_a_finding(run, tmp_path)[0])
    page.get_by_role("button", name="Show on the timeline").first.click()
    expect(visit(tmp_path, link_of(page)).locator(".inspector .message")).to_have_text("Look here.")


def test_a_link_picks_the_same_bar_in_a_report_that_was_built_again_or_else_none(visit, recorded, tmp_path):
    run = recorded("many_samples")
    page, rebuilt = visit(run), page_of(run, tmp_path, budget=8000)
    page.locator(".card", has_text="Slowest samples").get_by_role("cell", name="13579", exact=True).click()
    expect(visit(rebuilt, link_of(page)).locator(".inspector .about h4")).to_contain_text("sample 13579")
    expect(visit(rebuilt, "#bar=5_5_5").locator(".inspector")).to_contain_text("is not in this report")


@pytest.mark.parametrize("state", ["#loader=99&bar=99999999", "#view=5&range=9_1&top=1&folds=7", "#view=x_y&%%%"])
def test_a_damaged_link_opens_the_whole_run(visit, run, state):
    assert view(visit(run, state)) == view(visit(run))


def test_a_long_wait_names_the_sample_behind_it(visit, run):
    page = visit(run)
    page.mouse.click(*point(page, "loop", the_long_wait(run)))
    expect(page.locator(".culprit")).to_contain_text(re.compile("sample 37: .* in worker 1"))
    page.locator(".journey tr", has_text="sample").filter(has_not_text="sampler").click()
    expect(page.locator(".inspector .about h4")).to_contain_text("sample 37")


def test_a_slow_sample_that_ended_before_the_wait_is_not_blamed(visit, recorded):
    run = recorded("innocent_sample")
    batch = looptrace.load(run).batches.filter(batch=1).row(0, named=True)
    page = visit(run)
    page.mouse.click(*point(page, "loop", (batch["wait_start"] + batch["wait_end"]) / 2))
    expect(page.locator(".journey h4")).to_contain_text("Batch 1 of epoch 0")
    expect(page.locator(".culprit")).to_have_count(0)


def test_search_finds_batches_workers_and_thread_ids(visit, run):
    page = visit(run)
    tid = looptrace.load(run).lanes.filter(role="worker", worker_id=1)["tid"][0]
    ids = f"tid {tid}"
    for typed, fact in ("batch 5", "5 of epoch 0"), ("Worker 1", "worker 1"), (ids, ids), (f"tid {tid:,}", ids):
        search(page, typed)
        expect(page.locator(".inspector .about")).to_contain_text(fact)


def test_search_takes_several_terms_at_once(visit, run):
    page = visit(run)
    for typed, facts in (
        ("epoch 1", [re.compile("epoch ?1")]),
        ("collate batch 5 of epoch 1", ["collate", "5 of epoch 1"]),
        ("sample 21 in epoch 1", ["sample 21", "5 of epoch 1"]),
        ("wait, batch 1, Hashed", ["wait", "Hashed"]),
    ):
        search(page, typed)
        for fact in facts:
            expect(page.locator(".inspector .about")).to_contain_text(fact)
    search(page, "batch 5 epoch 7")
    expect(page.locator(".search output")).to_have_text("0 matches")


def test_the_lines_of_a_slow_start_are_on_the_first_screen(visit, run, tmp_path):
    summary = summary_of(run)
    [loader, *_], line = summary["loaders"], {"place": "train.py:3", "source": "scan()", "share": 0.9, "error": 0.1}
    loader["findings"].append({**loader["findings"][0], "id": "slow-start", "kind": "cost", "place": None})
    summary["hotspots"] = [{**loader["hotspots"][0], **line}]
    (tmp_path / "report.html").write_bytes(render_page(read_run(run), summary))
    expect(visit(tmp_path).locator("#verdict .place", has_text="train.py:3")).to_be_in_viewport()


def test_a_phone_is_not_overflowed_and_a_pinch_zooms(visit, run, tmp_path):
    summary = summary_of(run)
    summary["loaders"][0] |= {"samples": 1_234_567_890, "samples_per_second": 12_345_678}
    (tmp_path / "report.html").write_bytes(render_page(read_run(run), summary))
    page = visit(tmp_path, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    before, (x, y) = length(page), point(page, "loop", sum(view(page)) / 2)
    screen = page.context.new_cdp_session(page)
    for kind, reach in ("touchStart", 20), ("touchMove", 40), ("touchMove", 60):
        fingers = [{"x": x + side * reach, "y": y, "id": number} for number, side in enumerate((-1, 1))]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert length(page) == pytest.approx(before / 3, rel=0.1)
