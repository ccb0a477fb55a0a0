"""Real jobs whose time is not spent on the line that seems to hold it."""

import shutil

import pytest
from sampling import SCRIPTS, marks, sampled

import looptrace

pytestmark = pytest.mark.needs("torch")

PHOTOLIB = """
import time
from torch.utils.data import DataLoader

def _decode(index):
    time.sleep(0.03)

class Photos:
    def __len__(self):
        return 60
    def __getitem__(self, index):
        return self.load_photo(index)
    def load_photo(self, index):
        _decode(index)
        return index

def stream(photos):
    for index in range(60):
        yield [photos[index]]

def make_loader(photos):
    return DataLoader(photos, 2)
"""


def line_of(script, mark):
    return next(f"{script}:{number}" for number, words in marks(script).items() if mark in words)


def costliest(loader):
    return max((each for each in loader["hotspots"] if each["stage"] == "sample"), key=lambda each: each["share"])


def test_work_is_followed_to_a_pool_a_process_and_a_producer(tmp_path):
    run = sampled("handing_on.py", cwd=tmp_path, flags=["--no-report"])
    loaders = {each["name"].split()[0]: each for each in looptrace.load(run.folder).summary["loaders"]}
    assert len(loaders) == 3
    for name, loader in loaders.items():
        first = costliest(loader)
        assert first["place"] == line_of("handing_on.py", name) and first["share"] > 0.6
        assert first["detail"].endswith("in another process" if name == "Processes" else "on another thread")
        assert not any("heartbeat" in each["place"] for each in loader["hotspots"])


def test_a_library_outside_site_packages_is_known_even_after_it_has_gone(tmp_path, monkeypatch):
    target, script = tmp_path / "target", "installed_elsewhere.py"
    for name, text in {"photolib/__init__.py": PHOTOLIB, "photos-1.dist-info/RECORD": "photolib/__init__.py,,"}.items():
        (target / name).parent.mkdir(parents=True)
        (target / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(target), prepend=":")
    run = sampled(SCRIPTS / script, cwd=tmp_path, flags=["--no-report"])
    shutil.rmtree(target)
    loader, watched = looptrace.load(run.folder).summary["loaders"]
    first = costliest(loader)
    assert loader["name"] == f"Photos ({line_of(script, 'loader')})"
    assert (first["place"], first["edit_at"]) == ("photolib/__init__.py:6", line_of(script, "dataset"))
    assert costliest(watched)["place"] == first["place"]  # and not the loop's own `for`
