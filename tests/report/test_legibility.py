"""Figures, words and layout, as a stranger meets them on a desktop or a phone."""

import io
import re

import pytest
from playwright.sync_api import expect
from reading import PHONE, page_of, search, summary_of

from looptrace.report.sweep_results import publish_sweep

pytestmark = pytest.mark.needs("torch", "chromium")

OUR_TERMS = re.compile(r"\b(replay|lever|fetch|stretch|thinned|lane)(e?s|ed)?\b", re.IGNORECASE)
STICKING_OUT = """() => [...document.querySelectorAll("header *, main *")]
    .filter(each => !each.closest(".scrolls, .loaders .tabs, .plot, .flames, .overview, .scroller"))
    .filter(each => each.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map(each => each.outerHTML.slice(0, 80))"""


@pytest.fixture
def run(recorded):
    return recorded("two_loaders")


@pytest.fixture
def sweep(tmp_path):
    def row(workers):
        settings = {"num_workers": workers, "prefetch_factor": 4, "persistent_workers": True}
        rate = {"samples_per_second": 100.123456 * workers, "low": 90.0 * workers, "high": 110.0 * workers}
        label = ", ".join(f"{name}={value}" for name, value in settings.items())
        figures = {"steady_samples_per_second": 123.456789, "start_up_seconds": 0.0123456, "disk_bytes": 0}
        about = {"settings": settings, "label": label, "runs": ["a", "b"], "error": None, "cause": "consumer-bound"}
        return about | rate | figures | {"predicted": rate}

    rows = [*map(row, range(1, 9))]
    rows[-1] = {name: rows[-1][name] for name in ("settings", "label", "runs")} | {"error": "it ran out of memory"}
    table = {"name": "Clips (train.py:8)", "predicted_from": "num_workers=2", "doubt": None, "best": rows[6]["label"]}
    publish_sweep({"loaders": [table | {"rows": rows}]}, tmp_path, io.StringIO())
    return tmp_path / "sweep.html"


@pytest.mark.parametrize("width", [320, 800])
def test_nothing_sticks_out_of_a_narrow_screen(visit, run, tmp_path, width):
    summary = summary_of(run) | {"stopped": True, "command": ["python", "train.py", *["--a-long-flag"] * 20]}
    summary["job"]["ranks"]["traced"] = 1024
    summary["loaders"][0]["findings"][0] |= {"message": "It hung.", "evidence": {"stack": ["/a/very/long/path" * 9]}}
    page = visit(page_of(run, tmp_path, summary), viewport={"width": width, "height": 700})
    search(page, "cat3.jpg")
    assert page.evaluate(STICKING_OUT) == []
    for key in ("Escape", "r"):
        page.keyboard.press(key)
    expect(page.locator(".inspector .copy")).to_be_visible()
    assert page.evaluate(STICKING_OUT) == []
    assert page.locator("header .command").bounding_box()["width"] > 60
    expect(page.locator("nav button").last).to_be_visible()


def test_each_label_of_a_sweep_is_with_its_own_bars_on_a_phone(visit, sweep):
    page = visit(sweep, **PHONE)
    assert page.evaluate(STICKING_OUT) == []
    *measured, failed = page.locator(".trial").all()
    expect(failed).to_contain_text("not measured")
    unit = measured[0].locator(".track > div").first.bounding_box()["width"]
    for workers, trial in enumerate(measured, 1):
        label, bar = trial.locator("code"), trial.locator(".track > div").first.bounding_box()
        expect(label).to_contain_text(f"num_workers={workers},")
        assert bar["width"] == pytest.approx(workers * unit, abs=1)
        assert 0 <= bar["y"] - label.bounding_box()["y"] - label.bounding_box()["height"] < 5
    assert not re.search(r"\.\d{4}|consumer-bound", page.inner_text("main"))


def test_evidence_has_units_and_no_raw_numbers(visit, run, tmp_path):
    summary, raw = summary_of(run), 0.0028981308383838385
    finding = summary["loaders"][0]["findings"][0]
    finding["message"] = "It is slow."
    finding["evidence"] = {
        "seconds_per_batch": raw,
        "bytes_per_batch": 1234567.891,
        "tensors_per_batch": 3.3333333333,
        "batch": 12345,
        "exhausted": True,
        "slowest_indices": [*range(1000, 1010)],
        "parts_seconds": [{"decode": raw}],
    }
    figures = visit(page_of(run, tmp_path, summary)).locator(".finding").first.locator("dd")
    indices = ", ".join(map(str, range(1000, 1008))) + " and 2 more"
    expect(figures).to_have_text(["2.9 ms", "1.23 MB", "3.33", "12345", "yes", indices, "decode: 2.9 ms"])


def test_a_line_whose_share_is_within_its_sampling_error_is_left_out(visit, run, tmp_path):
    summary = summary_of(run)
    hotspots = summary["loaders"][0]["hotspots"]
    hotspots.append(hotspots[0] | {"place": "by_chance.py:1", "share": 0.6, "error": 0.73})
    assert "by_chance.py" not in visit(page_of(run, tmp_path, summary)).locator("main").text_content()


def test_no_number_is_cut_in_two(visit, run):
    shortened = """async () => {
        const { shortened } = await import("format.js");
        return [8, 9, 11, 12, 20].map(length => shortened("[1234, 5678, 9]", length));
    }"""
    assert visit(run).evaluate(shortened) == [
        "[1234, …",
        "[1234, …",
        "[1234, 5678…",
        "[1234, 5678,…",
        "[1234, 5678, 9]",
    ]


def test_the_curve_has_a_line_with_the_other_settings_that_are_advised(visit, run, tmp_path):
    summary = summary_of(run)
    points = [{"value": n, "samples_per_second": 50 * n, "low": 40 * n, "high": 60 * n} for n in (1, 2, 4)]
    advised = {"label": "persistent_workers=True", "points": points}
    summary["loaders"][0]["curves"] = [{"setting": "num_workers", "current": 2, "points": points, "advised": advised}]
    page = visit(page_of(run, tmp_path, summary))
    expect(page.locator(".curve .legend")).to_contain_text("with persistent_workers=True")
    expect(page.locator(".curve .point")).to_have_count(2 * len(points) + 1)


def test_the_pages_own_words_are_plain(visit, run, sweep):
    page = visit(run)
    search(page, "load batch 9")
    own = "header, .loaders, .finding .eyebrow, .finding dt, #time, #timeline, #stacks .scope, #detail, #threads"
    texts = [*page.locator(own).all_inner_texts(), visit(sweep).inner_text("main")]
    assert not OUR_TERMS.findall("\n".join(texts))
