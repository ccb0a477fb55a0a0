"""Stacks in the page, and in speedscope's format."""

import json

import polars as pl
import pytest
from playwright.sync_api import expect
from test_page import point

from looptrace import load

pytestmark = pytest.mark.needs("torch")
in_a_browser = pytest.mark.needs("chromium")

RARE = "<img src=x onerror=console.error(1)>"


def frame(within, name):
    return within.locator(".frame", has_text=name)


@in_a_browser
def test_a_frame_is_as_wide_as_its_share_and_can_be_zoomed_into(visit, recorded):
    run = recorded("rare_branch")
    stacks = load(run).stacks.filter(stage="sample")
    share = stacks.filter(function=RARE)["weight"].sum() / stacks["weight"].sum()
    page = visit(run)
    whole = frame(page, "Samples:").bounding_box()["width"]
    assert frame(page, RARE).bounding_box()["width"] / whole == pytest.approx(share, abs=0.005)
    frame(page, RARE).hover()
    expect(page.locator(".readout")).to_contain_text("rare_branch.py:13")
    expect(page.locator(".readout")).to_contain_text("blocked")
    frame(page, RARE).click()
    expect(frame(page, "ordinary")).to_have_count(0)
    frame(page, "Samples:").click()
    expect(frame(page, "ordinary")).to_have_count(1)


@in_a_browser
def test_slow_samples_are_set_against_ordinary_ones_and_each_stage_has_a_graph(visit, recorded):
    page = visit(recorded("rare_branch"))
    page.get_by_role("tab", name="Slow vs. ordinary samples").click()
    slow, ordinary = page.locator(".flames").all()
    expect(frame(slow, RARE)).to_have_count(1)
    expect(frame(ordinary, "rare_branch.py:9")).to_have_count(1)
    page.locator("#stacks").get_by_role("tab", name="The loop's step").click()
    expect(frame(page, "rare_branch.py:29")).to_have_count(1)
    expect(frame(page, RARE)).to_have_count(0)


@in_a_browser
def test_the_graph_follows_the_selected_range(visit, recorded):
    run = recorded("rare_branch")
    start, end = load(run).samples.filter(index=39).select("start", "end").row(0)
    page = visit(run)
    page.mouse.move(*point(page, "loop", start + 0.1 * (end - start)))
    page.keyboard.down("Shift")
    page.mouse.down()
    page.mouse.move(*point(page, "loop", end - 0.1 * (end - start)), steps=3)
    page.mouse.up()
    page.keyboard.up("Shift")
    expect(page.locator("#stacks .scope")).to_contain_text("as selected in the timeline")
    expect(frame(page, RARE)).to_have_count(1)
    expect(frame(page, "ordinary")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(frame(page, "ordinary")).to_have_count(1)


@in_a_browser
def test_a_script_with_no_loader_has_a_graph(visit, recorded):
    expect(frame(visit(recorded("plain_script")), "dawdle")).to_have_count(1)


def test_speedscope_has_a_profile_for_each_stage(recorded, looptrace, tmp_path):
    run, path = recorded("rare_branch"), tmp_path / "stacks.json"
    assert looptrace("export", run, "--format", "speedscope", "--from", "0.1s", "-o", path).returncode == 0
    content, stacks = json.loads(path.read_bytes()), load(run).stacks.filter(pl.col("time") >= 10**8)
    names = [each["name"] for each in content["shared"]["frames"]]
    assert sum(profile["endValue"] for profile in content["profiles"]) == stacks["weight"].sum()
    first = content["profiles"][0]
    assert first["name"].startswith("sample: Data")
    pairs = zip(first["samples"], first["weights"], strict=True)
    rare = sum(weight for stack, weight in pairs if names[stack[-1]].startswith(RARE))
    assert rare == stacks.filter(function=RARE, stage="sample")["weight"].sum() > 0
