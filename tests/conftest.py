"""`@pytest.mark.needs("torch", "chromium")` names modules or programs. A missing one skips, but fails in CI."""

import contextlib
import fcntl
import importlib.util
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): modules or programs that the test cannot run without")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    here = Path(__file__).parent
    long = {here / line for line in (here / "long.txt").read_text().splitlines() if not line.startswith("#")}
    assert all(path.exists() for path in long), "long.txt names a file that is gone"
    for item in items:
        if item.path in long:
            item.add_marker("long")


def _is_present(name):
    try:
        return bool(importlib.util.find_spec(name) or shutil.which(name))
    except ModuleNotFoundError:
        return False


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    missing = [name for mark in item.iter_markers("needs") for name in mark.args if not _is_present(name)]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {', '.join(missing)}")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    """Keeps the pointers to latest runs, and the key for checking data, out of the developer's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_ignored_signals():
    """A suite started in the background or under nohup would pass these on to its jobs as ignored."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


# Tests in parallel lock these: the first stands for the cores, and the second keeps a waiting test's place.
_CORES, _TURNSTILE = (os.open(path, os.O_RDONLY) for path in (__file__, os.path.dirname(__file__)))


@contextlib.contextmanager
def _holding_the_cores(how):
    fcntl.flock(_CORES, fcntl.LOCK_UN)
    fcntl.flock(_TURNSTILE, fcntl.LOCK_EX)
    fcntl.flock(_CORES, how)
    fcntl.flock(_TURNSTILE, fcntl.LOCK_UN)
    try:
        yield
    finally:
        fcntl.flock(_CORES, fcntl.LOCK_UN)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol():
    with _holding_the_cores(fcntl.LOCK_SH):
        return (yield)


@pytest.fixture(scope="session")
def alone():
    """`with alone():` waits for other tests to pause. A job's cause depends on what else uses its cores."""
    return lambda: _holding_the_cores(fcntl.LOCK_EX)
