"""What a large run costs to report: building its outputs, and using its page in Chromium.

python benchmarks/report_scale.py [--samples 1000000] [--batch-size 32] [--workers 8] [--run DIR]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from looptrace.format import PROFILE_FILE

LOOPTRACE = (sys.executable, "-m", "looptrace")
REPEATS = 3
JOB = """
import sys
from torch.utils.data import DataLoader

samples, batch_size, workers = map(int, sys.argv[1:])
for _ in DataLoader(range(samples), batch_size, shuffle=True, num_workers=workers, collate_fn=list):
    pass
"""
# Reading a pixel back makes the canvas finish its drawing inside the timed callback.
TIME_REDRAWS = """
window.redraws = [];
const request = requestAnimationFrame;
window.requestAnimationFrame = (callback) => request(() => {
  const began = performance.now();
  callback();
  const timeline = document.querySelector(".timeline[aria-busy=false]");
  timeline?.querySelector("canvas.bars").getContext("2d").getImageData(0, 0, 1, 1);
  redraws.push(performance.now() - began);
  if (timeline) window.timelinePainted ??= performance.now();
});
"""


def record(run: Path, samples: int, batch_size: int, workers: int) -> None:
    job = [sys.executable, "-W", "ignore", "-c", JOB, str(samples), str(batch_size), str(workers)]
    subprocess.run([*LOOPTRACE, "run", "--no-report", "-o", run, "--", *job], check=True, stderr=subprocess.DEVNULL)


def build(run: Path) -> tuple[float, float]:
    """The seconds and peak gigabytes of one first `looptrace report`, which has no saved profile to use."""
    (run / PROFILE_FILE).unlink(missing_ok=True)
    began = time.perf_counter()
    child = subprocess.Popen([*LOOPTRACE, "report", run], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"`looptrace report {run}` failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def first_paint(page: Page, report: Path) -> float:
    """The seconds until the verdict and the timeline are both drawn."""
    page.goto(report.resolve().as_uri())
    page.wait_for_function("() => window.timelinePainted && !document.querySelector('[aria-busy=true]')")
    return float(page.evaluate("timelinePainted")) / 1000


def redraws(page: Page) -> list[float]:
    """The milliseconds of each redraw, zooming by steps from the whole run to a microsecond, and panning at each."""
    page.locator("#timeline").evaluate("section => section.scrollIntoView()")
    page.locator(".scroller").focus()
    page.wait_for_timeout(300)
    page.evaluate("redraws.length = 0")
    while page.locator(".timeline").evaluate("({ dataset }) => dataset.end - dataset.start") > 1000:
        for key in "wda":
            drawn = page.evaluate("redraws.length")
            page.keyboard.press(key)
            page.wait_for_function("drawn => redraws.length > drawn", arg=drawn, polling=20)
    return sorted(page.evaluate("redraws"))


def measure(run: Path) -> None:
    seconds, memory = map(statistics.median, zip(*(build(run) for _ in range(REPEATS)), strict=True))
    print(f"all outputs    {seconds:.1f} s, {memory:.2f} GB at the peak")
    print(f"profile        {(run / PROFILE_FILE).stat().st_size / 1e6:.2f} MB")
    print(f"capture        {sum(path.stat().st_size for path in run.glob('capture/*')) / 1e6:.0f} MB")
    for name in ("report.html", "trace.json"):
        print(f"{name:14} {(run / name).stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(TIME_REDRAWS)
        paint = statistics.median(first_paint(page, run / "report.html") for _ in range(REPEATS))
        spans = page.evaluate("JSON.parse(document.getElementById('data').textContent).bars.count")
        times = redraws(page)
    print(f"first paint    {paint:.2f} s, with {spans:,} spans on the page")
    median, p95 = statistics.median(times), times[int(0.95 * len(times))]
    print(f"redraw         median {median:.1f} ms, p95 {p95:.1f}, slowest {times[-1]:.1f} of {len(times)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--run", type=Path, help="keep the run here, and measure the one that is there already")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = options.run or Path(scratch, "run")
        if not run.exists():
            record(run, options.samples, options.batch_size, options.workers)
        measure(run)
        record(short := Path(scratch, "short"), options.samples // 10, options.batch_size, options.workers)
        print("a tenth of it  {:.1f} s, {:.2f} GB at the peak".format(*build(short)))


if __name__ == "__main__":
    main()
