"""report.html, used in Chromium as a reader would."""

import re

import pytest
from playwright.sync_api import expect
from reading import length, page_with_a_finding, point, search, summary_of, training, view

import looptrace
from looptrace.read import read_run
from looptrace.report.brief import brief_of
from looptrace.report.html.page import render_page

pytestmark = pytest.mark.needs("torch", "chromium")

MARKUP = "<img src=x onerror=console.error(1)></script><!--%{y}"


def test_the_verdict_leads_and_other_loaders_are_a_click_away(visit, recorded):
    run = recorded("two_loaders")
    first, second, *_ = summary_of(run)["loaders"]
    page = visit(run)
    expect(page.locator("h1")).to_have_text(first["verdict"].replace("`", ""))
    brief = brief_of(summary_of(run))  # which is also what the terminal shows
    expect(page.locator(".changes .action")).to_have_text([each.text.replace("`", "") for each in brief.changes])
    expect(page.locator(".breakdown .part > b")).to_have_text([part.share for part in brief.loaders[0].breakdown])
    expect(page.locator(".curve .annotation")).to_have_text("now: 2")
    page.locator(".loaders button").nth(1).click()
    expect(page.locator("#verdict .eyebrow b")).to_have_text(second["name"])
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def test_zoom_and_pan(visit, recorded):
    page = visit(recorded("two_loaders"))
    whole = view(page)
    middle = whole[0] + 0.4 * length(page)
    x, y = point(page, "loop", middle)
    page.mouse.move(x, y)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -300)
    page.keyboard.up("Control")
    page.wait_for_function("start => document.querySelector('.timeline').dataset.start > start", arg=whole[0])
    assert point(page, "loop", middle)[0] == pytest.approx(x, abs=1.5), "what is under the pointer stays there"

    before = length(page)
    page.keyboard.press("w")
    assert length(page) == pytest.approx(before / 1.5)

    page.mouse.down()
    page.mouse.move(x - 100, y, steps=3)
    page.mouse.up()
    assert point(page, "loop", middle)[0] == pytest.approx(x - 100, abs=2)

    page.get_by_role("button", name="Show the whole run").click()
    assert view(page) == pytest.approx(whole)

    strip = page.locator(".overview").bounding_box()
    page.mouse.move(strip["x"] + strip["width"] / 4, strip["y"] + 9)
    page.mouse.down()
    page.mouse.move(strip["x"] + strip["width"] / 2, strip["y"] + 9, steps=3)
    page.mouse.up()
    assert length(page) == pytest.approx((whole[1] - whole[0]) / 4, rel=0.02)


def test_a_sample_is_drawn_where_it_ran_and_hover_gives_its_ids(visit, recorded):
    run = recorded("two_loaders")
    sample = looptrace.load(run).samples.filter(index=37, epoch=0).row(0, named=True)
    page = visit(run)
    x, y = point(page, "worker 1", (sample["start"] + sample["end"]) / 2, depth=1)
    pixel, colour = page.locator("canvas.bars").evaluate(
        """(canvas, [x, y]) => {
            const box = canvas.getBoundingClientRect();
            const pixel = canvas.getContext("2d").getImageData(x - box.x, y - box.y + 7, 1, 1).data;
            return [[...pixel], getComputedStyle(canvas).getPropertyValue("--sample")];
        }""",
        [x, y],
    )
    assert "#" + bytes(pixel[:3]).hex() == colour
    page.mouse.move(x, y)
    expect(page.get_by_role("tooltip")).to_contain_text("sample 37")
    expect(page.get_by_role("tooltip")).to_contain_text(f"pid {sample['pid']}, tid {sample['tid']}")


def test_search_steps_through_indices_keys_and_names(visit, recorded):
    run = recorded("two_loaders")
    page = visit(run)
    for number, start in enumerate(looptrace.load(run).samples.filter(index=21)["start"].sort(), 1):
        search(page, "21")
        expect(page.locator(".search output")).to_contain_text(f"{number} of 2 in Slow")
        assert view(page)[0] < start < view(page)[1]
    for text, title in (
        ("CAT3.jpg", "cat3.jpg"),
        ("ours", "ours"),
        (str(2**62 + 1), str(2**62 + 1)),
        ("-5", "sample -5"),
    ):
        search(page, text)
        expect(page.locator(".inspector .about h4")).to_contain_text(title)
    search(page, "nothing has this name")
    expect(page.locator(".search output")).to_have_text("0 matches")


def test_clicking_a_wait_follows_its_batch(visit, recorded):
    run = recorded("two_loaders")
    batch = training(looptrace.load(run).batches).filter(epoch=0, batch=9).row(0, named=True)
    page = visit(run)
    page.mouse.click(*point(page, "loop", (batch["wait_start"] + batch["wait_end"]) / 2))
    expect(page.locator(".journey h4")).to_contain_text("Batch 9 of epoch 0")
    stages = page.locator(".journey td:first-child").all_inner_texts()
    in_order = ["sampler", "load", "sample ×4", "collate", "serialise", "receive", "wait", "step"]  # noqa: RUF001
    assert [stage for stage in stages if stage in in_order] == in_order
    expect(page.locator(".journey tr", has_text="load")).to_contain_text("worker 1")
    start, end = view(page)
    assert start <= batch["sampler_start"] and batch["step_end"] <= end


def test_a_finding_leads_to_its_stretch(visit, recorded, tmp_path):
    folder, window = page_with_a_finding(recorded("two_loaders"), tmp_path)
    page = visit(folder)
    page.get_by_role("button", name="Show on the timeline").first.click()
    expect(page.locator("canvas.bars")).to_be_in_viewport()
    expect(page.locator(".inspector .message")).to_have_text("Look here.")
    start, end = view(page)
    first, last = window["start"] * 1e9, window["end"] * 1e9
    assert start <= first and last <= end and end - start <= 1.26 * (last - first)


def test_a_range_gives_its_totals(visit, recorded):
    run = recorded("two_loaders")
    slow = training(looptrace.load(run).batches).filter(batch=9).sort("epoch")
    page = visit(run)
    page.keyboard.down("Shift")
    for waited, press in zip(slow.iter_rows(named=True), (page.mouse.down, page.mouse.up), strict=True):
        page.mouse.move(*point(page, "loop", (waited["wait_start"] + waited["wait_end"]) / 2), steps=2)
        press()
    # From the wait for batch 9 of one epoch to the same wait in the next.
    expect(page.locator(".inspector .facts dd")).to_contain_text(["Slow", "12 batches", "48"])
    expect(page.locator(".inspector .copy")).to_have_text(
        re.compile(r"looptrace export \S+/run --from [\d.]+s --to [\d.]+s")
    )


def test_the_slowest_sample_leads_to_the_timeline(visit, recorded):
    page = visit(recorded("two_loaders"))
    page.locator(".card", has_text="Slowest samples").get_by_role("cell", name="37", exact=True).first.click()
    expect(page.locator(".inspector .about h4")).to_contain_text("sample 37")


def test_epochs_share_a_row_and_groups_fold(visit, recorded):
    run = recorded("two_loaders")
    page = visit(run)
    rows = page.locator(".row", has_text="worker 0")
    expect(rows).to_have_text(["worker 02 threads"] * 2)  # the worker, and its hand-off thread
    page.locator(".fold", has_text="Workers").click()
    expect(rows).to_have_count(1)
    cells = set(page.locator("#threads td").all_inner_texts())
    workers = looptrace.load(run).lanes.filter(role="worker")
    assert workers.height == 4 and {str(tid) for tid in workers["tid"]} <= cells


def test_users_text_stays_text(visit, recorded, tmp_path):
    run = recorded("two_loaders")
    summary = summary_of(run)
    summary["loaders"][0]["threads"][0]["name"] = label = f"<b>{MARKUP}"
    (tmp_path / "report.html").write_bytes(render_page(read_run(run), summary))
    page = visit(tmp_path)
    expect(page.locator("#time .ytick text").first).to_have_text(label)
    page.locator(".loaders button", has_text=MARKUP).click()
    expect(page.locator("#verdict .eyebrow")).to_contain_text(MARKUP)
    expect(page.locator(".card", has_text="Slowest samples")).to_contain_text("/cat3.jpg")
    search(page, "onerror")
    expect(page.locator(".inspector h4").first).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_themes_and_a_narrow_window(visit, recorded):
    page = visit(recorded("two_loaders"), color_scheme="dark", viewport={"width": 900, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 900

    def looks():
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        view(page)
        return (
            page.evaluate("getComputedStyle(document.body).backgroundColor"),
            page.locator("canvas.bars").evaluate("canvas => canvas.toDataURL()"),
            page.locator(".xtick text").first.get_attribute("style"),
        )

    dark = looks()
    page.get_by_role("button", name="Switch between light and dark").click()
    assert all(before != after for before, after in zip(dark, looks(), strict=True))


@pytest.mark.needs("nvidia.dali")
def test_dali_threads_have_rows_and_a_batch_passes_through_them(visit, recorded):
    run = recorded("resizing")
    page = visit(run)
    for index, tid in looptrace.load(run).lanes.filter(role="dali-pool").select("thread_index", "tid").iter_rows():
        expect(page.locator(".row", has_text=f"thread {index}")).to_contain_text(f"tid {tid}")
    expect(page.locator(".card", has_text="Time per operator")).to_contain_text("resize")
    search(page, "wait")
    for stage in ("sample", "collect from workers", "resize tasks"):
        expect(page.locator(".journey")).to_contain_text(stage)


@pytest.mark.needs("nvidia.dali")
def test_which_threads_resized_a_batch(visit, recorded):
    run = looptrace.load(folder := recorded("resizing"))
    tasks = run.spans.filter(kind="operator_task", name="resize")
    page = visit(folder)
    search(page, "resize batch 5")
    expect(page.locator(".inspector .about h4")).to_contain_text("resize")
    expect(page.locator(".journey h4")).to_have_text("Batch 5 of epoch 0")
    threads = page.locator(".journey tr", has_text="resize tasks").inner_text()
    assert set(map(int, re.findall(r"tid (\d+)", threads))) == set(tasks.filter(batch=5)["tid"])
    index, tid = run.lanes.filter(tid=tasks["tid"][0]).select("thread_index", "tid").row(0)
    search(page, f"thread {index}")
    expect(page.locator(".inspector .about")).to_contain_text(f"tid {tid}")


def test_a_killed_run_says_so_and_marks_its_last_sample(visit, recorded):
    page = visit(recorded("killed"))
    expect(page.locator(".whole-job")).to_contain_text("killed by SIGKILL")
    search(page, "5")
    expect(page.locator(".inspector .unfinished")).to_be_visible()


def test_an_empty_run_explains_itself(visit, recorded):
    page = visit(recorded("no_loader"))
    expect(page.locator(".empty")).to_contain_text("No loader to diagnose")
    expect(page.locator("#timeline")).to_have_count(0)


def test_a_thinned_page_says_so_and_still_counts_everything(visit, recorded, tmp_path):
    run = recorded("many_samples")
    (tmp_path / "report.html").write_bytes(render_page(read_run(run), summary_of(run), budget=8000))
    page = visit(tmp_path)
    expect(page.locator(".thinned")).to_contain_text("every batch")
    expect(page.locator("#detail tr", has_text="Sample").first).to_contain_text("40,000")
    search(page, "13579")
    expect(page.locator(".search output")).to_have_text("1 of 1 (searched only the bars that are shown)")


@pytest.mark.needs("torchvision")
def test_transforms_are_ranked_and_deep_calls_unfold(visit, recorded):
    page = visit(recorded("transforms", "--detail"))
    transforms = page.locator(".card", has_text="Time per transform")
    expect(transforms.locator("tbody tr").first).to_contain_text("Dawdle")
    expect(page.locator(".card", has_text="Costliest functions")).to_contain_text("sleep")
    row = page.locator(".row", has_text="loop")
    shallow = row.bounding_box()["height"]
    row.get_by_role("button", name="more levels").click()
    assert row.bounding_box()["height"] > shallow
