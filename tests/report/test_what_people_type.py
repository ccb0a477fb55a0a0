"""Durations, settings and paths, in the forms that people give them."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import looptrace
from looptrace.cli import commands, settings, values
from looptrace.format.layout import run_folder
from looptrace.launch.job import StopAfter
from looptrace.read import read_run

STORED = Path(__file__).parents[1] / "stored" / "format-1"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
STRICT_UTF_8 = {"PYTHONIOENCODING": "utf-8:strict"}
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED, tmp_path / "résumé [1]*: a run")


def invoke(*words):
    return CliRunner().invoke(commands, [*map(str, words)], catch_exceptions=False)


def command(*words, under=(), env=(), **options):
    words = [*under, sys.executable, "-m", "looptrace", *words]
    return subprocess.run(words, capture_output=True, env={**os.environ, "BROWSER": "true", **dict(env)}, **options)


@pytest.mark.parametrize(
    "text", ["90s", "90 S", "1.5m", " 1.5 min ", "1m30s", "1 min 30 sec", "90_000ms", ".025h", "90.seconds"]
)
def test_a_duration(text):
    assert values.moment(text) == pytest.approx(90)
    assert values.stop_after(text).seconds == pytest.approx(90)


@pytest.mark.parametrize("text", ["", "s", "-5s", "1,5m", "1m30", "30s1m", "1s1s", "1:30", "nan", "9" * 400 + "s"])
def test_what_is_no_duration(text):
    for parse in (values.moment, values.stop_after):
        with pytest.raises(click.BadParameter, match="such as 90s"):
            parse(text)


@pytest.mark.parametrize("text", ["2000batches", "2000 Batches", "2,000 steps", "2_000b"])
def test_a_count_of_batches(text):
    assert values.stop_after(text) == StopAfter(batches=2000)


@pytest.mark.parametrize("text", ["200", "0s", "0batches", "1.5batches", "2,5batches"])
def test_what_is_no_limit(text):
    with pytest.raises(click.BadParameter):
        values.stop_after(text)


@pytest.mark.parametrize("text", ["5%", " 5 % ", "5", "5.0 percent"])
def test_a_percentage(text):
    assert values.percentage(text) == 0.05


@pytest.mark.parametrize(
    ("word", "found"),
    [
        *((f"in_order={text}", [True]) for text in ("true", "True", "YES", "y", "on", "1")),
        *((f"In-Order = {text}", [False]) for text in ("false", "False", "No", "F", "off", "0")),
        *((f"num_workers={text}", [0, 2]) for text in ("0,2", "0, 2,", "[0, 2]", "(0,2)")),
        *((f"step_ms={text}", [200]) for text in ("200", "200ms", "0.2s")),
    ],
)
def test_a_setting(word, found):
    assert [*settings.choices([word], settings.PREDICTABLE).values()] == [found]


def test_settings_run_together_are_told_apart():
    with pytest.raises(looptrace.LooptraceError, match="its own --set"):
        settings.single(["num_workers=2,in_order=false"], settings.IMPOSABLE)


@pytest.mark.parametrize("text", ["2", "2x", "x2", "2.0\N{MULTIPLICATION SIGN}"])
def test_a_speed_up(text):
    assert settings.speed_ups([f"sample={text}"]) == {"sample": 2}


def test_anything_in_a_run_names_it(run, tmp_path, monkeypatch):
    table = Path(invoke("export", f"{run}/", "--format", "Parquet").stdout.strip(), "samples.parquet")
    (tmp_path / "latest").symlink_to(run)
    (tmp_path / "table").symlink_to(table)
    monkeypatch.chdir(run / "capture")
    inside = [run / "capture", next(run.glob("capture/*")), table, table.parent, Path(), Path("..")]
    for path in (*inside, tmp_path / "latest", tmp_path / "latest" / "capture", tmp_path / "table"):
        assert run_folder(path).resolve() == run.resolve()


def test_what_is_no_run(run, tmp_path):
    (run / "empty" / "capture").mkdir(parents=True)
    (tmp_path / "loop").symlink_to("loop")
    for path, cause in [
        (tmp_path, "such as .*a run"),
        (run / "empty", "is not a looptrace run"),
        (tmp_path / "loop", "symbolic links"),
        (tmp_path / ("x" * 300), "too long"),
        ("~nobody-at-all/run", "no such file"),
    ]:
        with pytest.raises(looptrace.LooptraceError, match=cause):
            looptrace.load(path)


def test_a_tilde_that_the_shell_left(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert invoke("export", f"~/{run.name}", "--output=~").stdout == f"{tmp_path / 'export.json'}\n"
    assert looptrace.load(f"~/{run.name}").folder == run


def test_top_takes_a_file_in_a_run(run):
    with pytest.raises(looptrace.LooptraceError, match="is not running on this machine"):
        invoke("top", next(run.glob("capture/*")))


@pytest.mark.parametrize("env", [ASCII, STRICT_UTF_8], ids=["ascii", "utf-8"])
def test_a_printed_path_keeps_its_bytes(run, env):
    run = run.rename(run.with_name(run.name + os.fsdecode(b"\xe9")))
    assert command("open", run, env=env).stdout == b"Opened %b\n" % os.fsencode(run / "report.html")
    assert command("export", run, env=env).stdout == os.fsencode(run / "export.json") + b"\n"


def test_a_job_is_traced_from_and_into_awkward_folders(tmp_path):
    (folder := tmp_path / os.fsdecode("café: [a] *".encode() + b"\xe9")).mkdir()
    (folder / "entraîner moi.py").write_text("import looptrace\nwith looptrace.span('\\u00e9tape'): pass")
    done = command("run", "--stop-after", "1m30s", "entraîner moi.py", cwd=folder, env=ASCII)
    assert done.returncode == 0 and b"Report: " in done.stderr
    (run,) = (folder / "looptrace-runs").iterdir()
    assert looptrace.load(run).spans["name"].to_list() == ["étape"]


@pytest.mark.needs(*AS_A_USER[:1])
def test_a_read_only_run_is_reported_elsewhere(run, tmp_path):
    run.chmod(0o555)
    done = command("report", run, under=AS_A_USER, env={"TMPDIR": str(tmp_path)})
    (report,) = tmp_path.glob("looptrace-*/report.html")
    assert b"is read-only" in b" ".join(done.stdout.split()) and os.fsencode(report) in done.stdout
    (run / "capture").chmod(0)
    assert b"Permission denied" in command("report", run, under=AS_A_USER).stderr
    for folder in (run, run / "capture"):
        folder.chmod(0o755)


def test_export_replaces_no_pipe(run, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert invoke("export", run, "-o", pipe).exit_code == 2 and pipe.is_fifo()


def profile(**changes):
    event = {"ph": "X", "name": "théirs", "pid": 1, "tid": 1, "ts": 1000, "dur": 5} | changes
    return json.dumps({"baseTimeNanoseconds": read_run(STORED).unix_origin, "traceEvents": [event]}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_in_any_encoding(run, tmp_path, encoding):
    (tmp_path / "profile").write_bytes(gzip.compress(profile().encode(encoding)))
    merged = Path(invoke("export", run, "--with", tmp_path / "profile").stdout.strip())
    assert [e["ts"] for e in json.loads(merged.read_bytes())["traceEvents"] if e["name"] == "théirs"] == [1000]


@pytest.mark.parametrize("changes", [{"ts": float("nan")}, {"dur": float("inf")}, {"pid": []}, {"args": 1}])
def test_a_misshapen_profile_is_refused(run, tmp_path, changes):
    (tmp_path / "profile").write_text(profile(**changes), "utf-8")
    with pytest.raises(looptrace.LooptraceError, match=r"not a torch\.profiler trace"):
        invoke("export", run, "--with", tmp_path / "profile")
