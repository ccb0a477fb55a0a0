"""`looptrace open`, and our traces in the real Perfetto."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

pytestmark = pytest.mark.needs("torch")

ASK = """async (sql) => {
  const result = await window.app.trace.engine.query(sql);
  return Number(result.iter({}).get(result.columns()[0]));
}"""


@pytest.fixture(autouse=True)
def _no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        monkeypatch.delenv(name, raising=False)


@contextlib.contextmanager
def serving(run):
    command = [sys.executable, "-m", "looptrace", "open", "--perfetto", run]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(re.search(r"127.0.0.1:(\d+)", server.stdout.readline())[1])
        finally:
            server.terminate()


def test_without_a_display_it_says_how_to_fetch_a_report_that_it_builds_if_need_be(looptrace, recorded, tmp_path):
    shutil.copytree(recorded("killed") / "capture", tmp_path / "capture")
    done = looptrace("open", tmp_path)
    assert done.returncode == 0 and "scp " in done.stdout and str(tmp_path / "report.html") in done.stdout
    assert (tmp_path / "report.html").exists()


def test_with_a_browser_it_opens_the_latest_report(looptrace, recorded):
    run = recorded("killed")
    done = looptrace("open", cwd=run.parent, env={**os.environ, "BROWSER": "echo"})
    assert (run / "report.html").as_uri() in done.stdout


def test_perfetto_is_served_to_this_machine_only(looptrace, recorded):
    run = recorded("killed")
    with serving(run) as (server, port):

        def get(path, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", path, headers=headers)
            return connection.getresponse()

        assert [tuple(socket.laddr) for socket in psutil.Process(server.pid).net_connections()] == [("127.0.0.1", port)]
        assert get("/localtrace").read() == (run / "trace.json").read_bytes()
        assert get("/localtrace", Host="elsewhere.invalid").status == 403
        assert get("/../__init__.py").status == 404
        assert f"cannot serve on port {port}" in looptrace("open", "--perfetto", "--port", port, run).stderr
        server.send_signal(signal.SIGINT)
        assert "ssh -N -L" in server.stdout.read() and server.wait() == 0


@pytest.mark.needs("chromium")
@pytest.mark.parametrize("scene", ["two_loaders", pytest.param("resizing", marks=pytest.mark.needs("nvidia.dali"))])
def test_perfetto_drops_nothing(looptrace, recorded, browser, tmp_path, scene):
    run = shutil.copytree(recorded(scene), tmp_path / "run")
    if (profile := recorded(scene).parent / "torch.json.gz").exists():
        looptrace("export", run, "--with", profile, "-o", run / "trace.json", check=True)
    phases = [event["ph"] for event in json.loads((run / "trace.json").read_bytes())["traceEvents"]]
    with serving(run) as (_, port), browser.new_page(service_workers="block") as page:
        page.route(lambda url: not url.startswith(f"http://127.0.0.1:{port}/"), lambda route: route.abort())
        page.goto(f"http://127.0.0.1:{port}/")
        page.wait_for_function("() => Boolean(window.app?.trace?.engine)", timeout=120_000)
        assert page.evaluate(ASK, "select count(*) from stats where severity != 'info' and value > 0") == 0
        assert page.evaluate(ASK, "select count(*) from slice") == sum(phase in "Xbi" for phase in phases)
        assert page.evaluate(ASK, "select count(*) from flow") == phases.count("f") > 0
