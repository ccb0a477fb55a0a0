"""`looptrace export`, and the frames that it shares with `looptrace.load()`."""

import gzip
import json

import polars as pl
import pytest

from looptrace import LooptraceError, load

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def run(recorded):
    return recorded("two_loaders")


@pytest.fixture
def export(looptrace, run):
    def path_printed(*words):
        done = looptrace("export", *words, cwd=run.parent)
        assert done.returncode == 0, done.stderr
        return run.parent / done.stdout.strip()

    return path_printed


def spans_in(path):
    return [event for event in json.loads(path.read_bytes())["traceEvents"] if event["ph"] == "X"]


def test_load_gives_frames_of_the_latest_run(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    loaded = load()
    slow = loaded.samples.filter(pl.col("loader").str.starts_with("Slow"))
    assert sorted(slow.filter(epoch=1)["index"]) == list(range(48))
    assert slow.join(loaded.lanes, on=["lane", "pid", "tid"])["role"].to_list() == ["worker"] * 96
    assert loaded.batches.filter("delivered").height == 24 + 4 + 2
    assert loaded.spans.filter(kind="span", name="ours").height == 12
    assert loaded.summary == json.loads((run / "summary.json").read_bytes())


def test_load_says_when_there_is_no_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LooptraceError, match="no run has been recorded"):
        load()


def test_a_window_holds_all_that_overlaps_it_and_no_more(export, run):
    slow = load(run).samples.filter(index=37, epoch=0).row(0, named=True)
    start, end = slow["start"] - 30_000_500, slow["start"] + 1_000_500
    flags = "--from", f"{start / 1e9:.9f}", "--to", f"{end / 1e6:.6f}ms"
    overlaps = (pl.col("end") >= start) & (pl.col("start") <= end)
    expected = load(run).samples.filter(overlaps)
    events = spans_in(export(*flags))
    assert sorted(event["args"]["index"] for event in events if event["cat"] == "sample") == sorted(expected["index"])
    assert all(event["ts"] <= end / 1000 for event in events if event["cat"] in ("wait", "fetch"))
    folder = export("--format", "parquet", *flags)
    assert pl.read_parquet(folder / "samples.parquet").equals(expected)
    assert pl.read_parquet(folder / "spans.parquet").equals(load(run).spans.filter(overlaps))
    assert 9 in pl.read_parquet(folder / "batches.parquet")["batch"]


def test_parquet_is_the_frames_of_load(export, run, tmp_path):
    folder = export("--format", "parquet", "-o", tmp_path / "tables")
    for name in ("samples", "batches", "spans", "lanes"):
        assert pl.read_parquet(folder / f"{name}.parquet").equals(getattr(load(run), name))


def test_a_torch_profile_lands_on_our_clock(export):
    events = spans_in(export("--with", "torch.json.gz"))
    ours, theirs = (
        sorted((e for e in events if e["name"] == name), key=lambda e: e["ts"]) for name in ("ours", "theirs")
    )
    assert len(ours) == len(theirs) == 12
    for outer, inner in zip(ours, theirs, strict=True):  # the scene opens each of theirs inside one of ours
        assert outer["ts"] < inner["ts"] + inner["dur"] / 2 < outer["ts"] + outer["dur"]


def test_a_profile_of_another_run_is_refused(looptrace, run, tmp_path):
    profile = json.loads(gzip.decompress((run.parent / "torch.json.gz").read_bytes()))
    profile["baseTimeNanoseconds"] = profile.get("baseTimeNanoseconds", 0) + 3600 * 10**9
    (tmp_path / "later.json").write_text(json.dumps(profile))
    done = looptrace("export", run, "--with", tmp_path / "later.json")
    assert done.returncode == 2 and "was not recorded during this run: it begins 3," in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--from", "soon"], "'soon' is not a time"),
        (["--from", "2h"], "after the end of this run"),
        (["--from", "1", "--to", "0.5"], "must be later than"),
        (["--with", "absent.json"], "cannot read absent.json"),
        (["--with", "run/report.html"], "not whole JSON"),
        (["--with", "run/trace.json"], "not a torch.profiler trace"),
        (["--with", "torch.json.gz", "--format", "parquet"], "cannot be used with --format parquet"),
        (["--with", "torch.json.gz", "-o", "torch.json.gz"], "would overwrite"),
        (["-o", "absent/trace.json"], "cannot write absent/trace.json"),
    ],
)
def test_bad_input_gets_one_clear_message(looptrace, run, words, message):
    done = looptrace("export", *words, cwd=run.parent)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
