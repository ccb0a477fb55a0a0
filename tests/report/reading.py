"""What a reader does with the page."""

import json

import polars as pl

from looptrace.reduce.run import profile_run
from looptrace.report.html.page import render_page

PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}


def summary_of(run):
    return json.loads((run / "summary.json").read_bytes())


def view(page):
    """The stretch on show, once what was asked for has been drawn."""
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    return tuple(float(page.locator(".timeline").get_attribute(f"data-{edge}")) for edge in ("start", "end"))


def length(page):
    start, end = view(page)
    return end - start


def point(page, row, time, depth=0):
    """Where on the screen a time is, in the first row with this name."""
    page.locator("#timeline").evaluate("section => section.scrollIntoView()")
    start, end = view(page)
    canvas = page.locator("canvas.bars").bounding_box()
    top = page.locator(".row", has_text=row).first.bounding_box()["y"]
    return canvas["x"] + canvas["width"] * (time - start) / (end - start), top + 11 + 17 * depth


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def training(frame):
    return frame.filter(pl.col("loader").str.starts_with("Slow"))


def page_of(run, folder, summary=None, ranks=None, most_records=None, **options):
    """The run's page, built again in `folder`: from an edited summary, of some ranks, or as if the run were long."""
    profiled = profile_run(run)
    capture = profiled.recording_of(profiled.job.parts).read(ranks, most_records)
    (folder / "report.html").write_bytes(render_page(capture, summary or summary_of(run), **options))
    return folder


def page_with_a_finding(run, folder):
    """It points from 40% to 50% of the first epoch. A real finding depends on the machine's load."""
    summary = summary_of(run)
    epoch = summary["loaders"][0]["epochs"][0]
    window = {"start": epoch["start"] + 0.4 * epoch["seconds"], "end": epoch["start"] + 0.5 * epoch["seconds"]}
    summary["loaders"][0]["findings"][0] |= {"message": "Look `here`.", "window": window}
    return page_of(run, folder, summary), window


def link_of(page):
    """The state in the page's address, which is written a moment after the last change."""
    view(page)
    page.evaluate("new Promise(written => setTimeout(written, 300))")
    return "#" + page.evaluate("location.href").partition("#")[2]
