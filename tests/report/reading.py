"""What a reader does with the page."""

import json

import polars as pl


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
