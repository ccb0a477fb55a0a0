"""Makes the README's picture from a real run.

python benchmarks/screenshot.py RUN docs/report.png
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from looptrace import load

WIDTH = 1280
# The picture has room for the two ends of the story: the verdict, and the timeline that shows it.
ONLY_THE_ENDS = (
    "#findings, #time, #detail, #threads, footer, .inspector { display: none } .scroller { max-height: none }"
)


def main(run: str, picture: str) -> None:
    batches = load(run).batches.filter("delivered")
    batch = batches.row(batches.height // 3, named=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        size = {"width": WIDTH, "height": 2000}
        page = browser.new_page(viewport=size, device_scale_factor=2, reduced_motion="reduce")
        page.goto(Path(run, "report.html").resolve().as_uri())
        page.wait_for_function("document.querySelector('main') && !document.querySelector('[aria-busy=true]')")
        page.add_style_tag(content=ONLY_THE_ENDS)
        page.wait_for_timeout(200)
        start, end = page.locator(".timeline").evaluate("({ dataset }) => [+dataset.start, +dataset.end]")
        canvas, loop = page.locator("canvas.bars").bounding_box(), page.locator(".row").first.bounding_box()
        assert canvas and loop
        along = ((batch["wait_start"] + batch["wait_end"]) / 2 - start) / (end - start)
        page.mouse.click(canvas["x"] + along * canvas["width"], loop["y"] + 10)
        page.keyboard.press("Escape")
        page.mouse.click(0, 0)
        page.wait_for_timeout(200)
        height = canvas["y"] + canvas["height"] + 24
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


if __name__ == "__main__":
    main(*sys.argv[1:])
