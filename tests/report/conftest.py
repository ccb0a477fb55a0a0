"""Real runs of the scripts in scenes/, recorded once, and a real browser to read their reports."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCENES = Path(__file__).with_name("scenes")


@pytest.fixture(scope="session")
def looptrace():
    def command(*words, **options):
        words = [sys.executable, "-m", "looptrace", *map(str, words)]
        return subprocess.run(words, capture_output=True, text=True, **options)

    return command


@pytest.fixture(scope="session")
def recorded(looptrace, tmp_path_factory):
    """`recorded("killed")` is the folder of that scene's run. Its parent is where the script ran."""

    @functools.cache
    def record(scene, *flags):
        folder = tmp_path_factory.mktemp(scene)
        done = looptrace("run", "-o", "run", *flags, SCENES / f"{scene}.py", cwd=folder)
        assert done.returncode == (-9 if scene == "killed" else 0), done.stderr
        assert (folder / "run/trace.json").exists(), done.stderr
        return folder / "run"

    return record


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a report. The test fails if the page logs an error or asks for anything but itself."""
    complaints, pages = [], []

    def open_report(path, state="", **options):
        address = (path / "report.html" if path.is_dir() else path).as_uri()
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, "reduced_motion": "reduce", **options})
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: request.url.partition("#")[0] != address and complaints.append(request.url))
        page.goto(address + state)
        page.frames[-1].wait_for_function(
            "document.querySelector('main') && !document.querySelector('[aria-busy=true]')"
        )
        return page

    yield open_report
    for page in pages:
        page.close()
    assert complaints == []
