"""What users install, in clean venvs outside the checkout. This needs a package index, for the dependencies."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
import pythons
from running import execute, succeeded

from looptrace import __version__
from looptrace.format import OUTPUTS, VERSION

pytestmark = [pytest.mark.slow, pytest.mark.needs("build", "git", "g++", "micromamba", "torchvision", "nvidia.dali")]
ROOT = Path(__file__).resolve().parents[2]
LIBRARIES = {"looptrace/libraries/dali/native/libdali_threads.abi3.so", "looptrace/record/native/_recorder.abi3.so"}
NEVER_LENT = re.compile(r"(?i)looptrace|polars|plotly|psutil|rich|click|viztracer|\.pth$")
PLAIN_JOB = """
def batches():
    yield from ([number] * 4 for number in range(20))

for batch in batches():
    pass
print(*{line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps") if "_recorder" in line})
"""


def output_of(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


class Venv:
    """A new venv, in a folder with an awkward name. Its commands run with no compiler in sight, and no checkout."""

    def __init__(self, parent):
        self.folder = parent / "a vénv"
        self.bin = self.folder / "bin"
        output_of(sys.executable, "-m", "venv", self.folder, cwd=parent)
        (self.packages,) = self.folder.glob("lib/python*/site-packages")

    def run(self, *command, cwd):
        return execute(command, cwd, {"PATH": str(self.bin), "PYTHONPATH": ""})

    def install(self, what, with_compiler=False):
        path = [str(self.bin), *(os.get_exec_path() if with_compiler else [])]
        variables = {"PATH": os.pathsep.join(path), "PYTHONPATH": ""}
        succeeded(execute(["python", "-m", "pip", "install", "--no-compile", what], self.folder, variables))
        return self

    def borrow_torch_and_dali(self):
        """Installing them would take gigabytes for each venv."""
        lent = self.folder / "lent"
        lent.mkdir()
        for entry in Path(sysconfig.get_path("platlib")).iterdir():
            if not NEVER_LENT.search(entry.name):
                (lent / entry.name).symlink_to(entry)
        (self.packages / "lent.pth").write_text(os.path.relpath(lent, self.packages))
        return self

    def finds(self, module):
        code = f"import importlib.util as util; print(getattr(util.find_spec({module!r}), 'origin', ''), end='')"
        return succeeded(self.run("python", "-c", code, cwd=self.folder)).stdout


@pytest.fixture(scope="module")
def sources():
    """The working tree's files, committed or not."""
    names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    return {name for name in names if (ROOT / name).is_file()}


@pytest.fixture(scope="module")
def package(sources):
    return {name for name in sources if name.startswith("looptrace/")}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The one that `make dist` builds."""
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, ROOT / "tools" / "manylinux.py", folder, cwd=folder)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    output_of(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT, cwd=folder)
    (path,) = folder.iterdir()
    return path


@pytest.fixture
def git_url(sources, tmp_path):
    repository = tmp_path / "repository"
    for name in sources:
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*settings, "commit", "-m", "The working tree"]):
        output_of("git", *words, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("user") / "examples")


@pytest.fixture(scope="module")
def alone(wheel, tmp_path_factory):
    """looptrace and nothing else, as pipx installs it."""
    return Venv(tmp_path_factory.mktemp("alone")).install(wheel)


def assert_whole(run):
    """Either example loads 512 images, twice."""
    assert succeeded(run).stdout == "epoch 0: 512 images\nepoch 1: 512 images\n"
    assert [loader["samples"] for loader in run.summary["loaders"]] == [1024]
    assert len(run.events("sample")) >= 1024
    theme = (ROOT / "looptrace/report/html/assets/theme.css").read_bytes()
    assert theme in (run.folder / "report.html").read_bytes()


def assert_traces_both_examples(venv, launcher, examples, cwd, level="full"):
    run = venv.run(*launcher, examples / "dataloader_jpegs.py", cwd=cwd)
    assert_whole(run)
    assert "ColorJitter" in {event["name"] for event in run.events("transform")}
    run = venv.run(*launcher, examples / "dali_jpegs.py", cwd=cwd)
    assert_whole(run)
    assert run.summary["loaders"][0]["dali_threads"]["level"] == level
    assert bool(run.events("operator")) == bool(run.events("operator_task")) == (level == "full")
    return run


def test_the_wheel_suits_every_python_and_holds_the_package_with_its_libraries(wheel, package):
    assert wheel.name.startswith(f"looptrace-{__version__}-cp310-abi3-") and "manylinux_2_28_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        files = {each.filename for each in archive.infolist() if not each.is_dir()}
    assert {name for name in files if ".dist-info/" not in name} == package | LIBRARIES


def test_the_wheels_libraries_name_no_folder_of_the_machine_that_built_them(wheel):
    with zipfile.ZipFile(wheel) as archive:
        for library in map(archive.read, LIBRARIES):
            assert not [folder for folder in (ROOT, sys.base_prefix) if os.fsencode(folder) in library]


@pytest.mark.parametrize("version", pythons.VERSIONS)
def test_each_python_records_natively_with_the_wheel(version, alone, tmp_path):
    if not (python := pythons.find(version)):
        pytest.skip(f"Python {version} is not installed")
    (tmp_path / "job.py").write_text(PLAIN_JOB)
    run = alone.run("looptrace", "run", "-o", "run", "--watch", "batches", "--", python, "job.py", cwd=tmp_path)
    assert succeeded(run).stdout == f"{alone.packages / 'looptrace/record/native/_recorder.abi3.so'}\n"
    assert [loader["batches"] for loader in run.summary["loaders"]] == [20]


def test_the_sdist_holds_the_sources_and_nothing_built(sdist, package):
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    beside = {"PKG-INFO", "README.md", "pyproject.toml", "setup.cfg", "setup.py"}
    assert {name for name in names if ".egg-info/" not in name} == package | beside


@pytest.mark.parametrize("form", ["wheel", "sdist", "git_url"])
def test_each_form_traces_both_examples(request, form, examples, tmp_path):
    venv = Venv(tmp_path).install(request.getfixturevalue(form), with_compiler=form != "wheel").borrow_torch_and_dali()
    assert venv.finds("looptrace") == str(venv.packages / "looptrace" / "__init__.py")
    assert_traces_both_examples(venv, ["looptrace", "run", "-o", "run"], examples, tmp_path)


def test_the_sdist_installs_with_no_compiler_and_says_what_it_lacks(sdist, examples, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "cache"))  # or pip could reuse a wheel that it compiled
    venv = Venv(tmp_path).install(sdist).borrow_torch_and_dali()
    run = assert_traces_both_examples(venv, ["looptrace", "run", "-o", "run"], examples, tmp_path, level="sampled")
    assert "C++ compiler" in run.notes


def test_installed_by_itself_it_traces_another_venvs_python(alone, examples, tmp_path):
    job = Venv(tmp_path).borrow_torch_and_dali()
    assert not job.finds("looptrace") and not job.finds("polars")
    (link := tmp_path / "looptrace").symlink_to(alone.bin / "looptrace")
    assert_traces_both_examples(job, [link, "run", "-o", "run", "--", "python"], examples, tmp_path)
    assert job.run(link, "run", "--", "python", "-c", "import polars", cwd=tmp_path).status == 1


def test_runs_are_read_with_no_torch_or_dali(alone, tmp_path):
    assert not alone.finds("torch") and not alone.finds("nvidia")
    run = shutil.copytree(ROOT / "tests" / "stored" / f"format-{VERSION}", tmp_path / "run")
    for command in ("report run", "predict run --json", "compare run run", "export run --format parquet"):
        succeeded(alone.run("looptrace", *command.split(), cwd=tmp_path))
    assert all((run / name).exists() for name in OUTPUTS) and list(run.rglob("*.parquet"))
    code = "import looptrace; print([loader['samples'] for loader in looptrace.load('run').summary['loaders']])"
    assert succeeded(alone.run("python", "-c", code, cwd=tmp_path)).stdout == "[24, 12]\n"
