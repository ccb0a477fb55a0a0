"""A library that another package declares is traced as looptrace's own are."""

import json
import os
import sys
import venv

import pytest
from running import execute, looptrace, on_python_path, succeeded

DECLARATION = """
from looptrace.plugins import Library
LIBRARY = Library(probes={"shelf": (".probe",)})
"""
PROBE = """
from looptrace.format import Kind
from looptrace.probes.callers import call_site
from looptrace.record.probe import Probe

probe = Probe("shelves")

@probe.around("shelf", "take")
def _take(recorder):
    file, _line = call_site()[0]
    event = recorder.begin(Kind.SPAN, recorder.subject(name="taken in " + file.rpartition("/")[2]))
    yield None
    event.end()
"""
JOB = """
import multiprocessing, sys
import shelf

def work():
    shelf.take()

def main():
    work()
    for method in ("fork", "spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=work)
        child.start()
        child.join()
        assert child.exitcode == 0
    print("finished", "importlib.metadata" in sys.modules)

if __name__ == "__main__":
    if sys.argv[1:] == ["block"]:
        import looptrace
        with looptrace.trace("run"):
            main()
    else:
        main()
"""


def install(folder, declaration=DECLARATION, probe=PROBE):
    """Writes the job into `folder`, and the plug-in into a folder inside it. Returns the launcher's environment."""
    files = {
        "job.py": JOB,
        "shelf.py": "def take():\n    pass\n",
        "site/beside_it.py": "",
        "site/looptrace_shelf/__init__.py": declaration,
        "site/looptrace_shelf/probe.py": probe,
        "site/looptrace_shelf-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: looptrace-shelf\nVersion: 1\n",
        "site/looptrace_shelf-1.dist-info/entry_points.txt": "[looptrace.libraries]\nshelf = looptrace_shelf\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return on_python_path(folder / "site")


def start(way_in, folder, env):
    if way_in == "run":
        return looptrace("run", "-o", "run", "job.py", cwd=folder, env=env)
    return execute([sys.executable, "job.py", "block"], folder, env)


def assert_traced_in_every_process(run):
    assert succeeded(run).stdout == "finished False\n"
    spans = run.capture.spans.filter(kind="span")
    assert spans["name"].to_list() == ["taken in job.py"] * 4  # the probe's own frame is not taken for the user's
    assert spans["process"].n_unique() == 4
    assert {path.name for path in (run.folder / "capture").iterdir() if path.suffix != ".ltc"} == {"control"}


@pytest.mark.parametrize("way_in", ["run", "block"])
@pytest.mark.parametrize("is_staged", [False, True])
def test_an_outside_probe_is_installed_in_every_process(tmp_path, way_in, is_staged):
    env = install(tmp_path) | ({"LOOPTRACE_LOCAL_DIR": str(tmp_path / "local")} if is_staged else {})
    assert_traced_in_every_process(start(way_in, tmp_path, env))
    assert not is_staged or os.listdir(tmp_path / "local") == []


def test_a_job_in_another_environment_gets_the_probe_and_nothing_beside_it(tmp_path):
    install(tmp_path)
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "job.py").write_text(JOB + "    assert not __import__('importlib.util').util.find_spec('beside_it')\n")
    launcher = f"import sys; sys.path.append({str(tmp_path / 'site')!r}); import looptrace.cli as c; c.main()"
    command = [sys.executable, "-c", launcher, "run", "-o", "run", "--", tmp_path / "other/bin/python", "job.py"]
    assert_traced_in_every_process(execute(command, tmp_path))


@pytest.mark.parametrize("way_in", ["run", "block"])
@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"declaration": "raise SystemExit(3)"}, "The plug-in looptrace_shelf could not be loaded"),
        ({"declaration": DECLARATION.replace('(".probe",)', "None")}, "The plug-in looptrace_shelf could not be"),
        ({"probe": "import no_such_module"}, "The probe for shelf failed"),
        ({"probe": "raise SystemExit(3)"}, "The probe for shelf failed"),
        ({"probe": "probe = None"}, "The probe for shelf failed"),
    ],
)
def test_a_broken_plug_in_is_named_and_the_job_goes_on(tmp_path, way_in, files, warning):
    run = start(way_in, tmp_path, install(tmp_path, **files))
    assert (run.status, run.stdout) == (0, "finished False\n")
    assert warning in " ".join(run.stderr.split())


def test_a_block_is_still_traced_if_a_plug_in_kills_the_watcher(tmp_path):
    env = install(tmp_path, declaration="import os; os._exit(1)")
    (tmp_path / "job.py").write_text(
        "import looptrace, multiprocessing.process\n"
        "with looptrace.trace('run'): print(hasattr(multiprocessing.process.BaseProcess.start, '__wrapped__'))"
    )
    run = start("block", tmp_path, env)
    assert (run.status, run.stdout) == (0, "True\n")


def test_finding_probes_makes_a_job_import_nothing(tmp_path):
    env = install(tmp_path)
    command = [sys.executable, "-c", "import sys; names = list(sys.modules); import json; print(json.dumps(names))"]
    untraced = json.loads(execute(command, tmp_path, env).stdout)
    traced = json.loads(looptrace("run", "-o", "run", "--", *command, cwd=tmp_path, env=env).stdout)
    ours = {"looptrace", "looptrace.record", "looptrace.record.session", "looptrace.record.imports"}
    assert set(traced) - set(untraced) - {"sitecustomize"} == ours
