import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
from running import SCRIPTS, execute, succeeded, traced, untraced
from versions import DECODER_HAS_RANGES, SEES_POOLS, with_pools

import looptrace
from looptrace.libraries.dali import native

pytestmark = pytest.mark.needs("nvidia.dali", "g++")
EXECUTORS = ("dynamic", "legacy", "synchronous")
DECODER = "decoders.image" if DECODER_HAS_RANGES else "experimental.decoders.image"


@pytest.fixture(
    scope="module", params=[pytest.param("0", id="old pool"), pytest.param("1", id="new pool", marks=with_pools)]
)
def run(request, tmp_path_factory):
    return traced(
        "operators.py", cwd=tmp_path_factory.mktemp("threads"), env={"DALI_USE_NEW_THREAD_POOL": request.param}
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return untraced("operators.py", cwd=tmp_path_factory.mktemp("plain"))


def assert_unharmed(run, plain):
    assert [run.said[name] for name in (*EXECUTORS, "child")] == [plain.said[name] for name in (*EXECUTORS, "child")]


def level(run):
    return run.summary_of("dynamic")["dali_threads"]["level"]


def test_the_program_cannot_tell(run, plain):
    assert_unharmed(run, plain)
    assert level(run) == ("full" if SEES_POOLS else "operators")


@pytest.mark.parametrize("executor", EXECUTORS)
def test_every_operator_run_is_recorded_with_its_batch(run, executor):
    runs = run.spans(executor, "operator").filter(pl.col("batch") < 5)
    for name in ("readers.file", DECODER, "flip", "random.coin_flip"):
        assert runs.filter(name=name)["batch"].to_list() == [0, 1, 2, 3, 4]


@with_pools
@pytest.mark.parametrize("executor", EXECUTORS)
def test_every_resize_is_on_its_pool_thread(run, executor):
    tasks = run.spans(executor, "operator_task").filter(pl.col("name").str.starts_with("resize"))
    lanes = run.capture.lanes[tasks["lane"]]
    assert tasks.height >= 2 * 5 * 4
    assert set(lanes["role"]) == {"dali-pool"}
    for tid, index in lanes.select("tid", "thread_index").unique().iter_rows():
        assert f"{index}]" in run.said["threads"][str(tid)]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_decoder_samples_and_readers_are_recorded(run, executor):
    decodes = run.spans(executor, "decode").filter(pl.col("batch") < 5)
    assert sorted(decodes.select("batch", "value").rows()) == [(batch, n) for batch in range(5) for n in range(4)]
    assert run.spans(executor, "read").height >= 20


@pytest.mark.parametrize("executor", EXECUTORS)
def test_two_operators_of_one_type_are_told_apart_by_their_lines(run, executor):
    lines = (SCRIPTS / "operators.py").read_text().splitlines()
    expected = [f"operators.py:{number}" for number, line in enumerate(lines, 1) if "fn.resize(" in line]
    runs = run.spans(executor, "operator").filter(pl.col("name").str.starts_with("resize"), pl.col("batch") < 5)
    assert runs.select("batch", "name").rows() == [(n, f"resize ({line})") for n in range(5) for line in expected]
    assert runs["site"].head(2).to_list() == [str(SCRIPTS / line) for line in expected]
    if executor == "dynamic":
        assert set(run.spans(executor, "operator_setup")["name"]) >= set(runs["name"])
    if SEES_POOLS:
        assert set(run.spans(executor, "operator_task")["name"]) >= set(runs["name"])


def test_operators_whose_order_the_graph_leaves_open_are_only_numbered(run):
    runs = run.spans("dynamic", "operator").filter(pl.col("name").str.starts_with("brightness"))
    assert set(runs.select("name", "site").rows()) == {("brightness #1", None), ("brightness #2", None)}


def test_the_chrome_trace_names_operators_and_threads(run):
    flips = [event["args"] for event in run.events("operator_task") if event["args"]["operator"] == "flip"]
    assert bool(flips) == SEES_POOLS and {args["thread_index"] for args in flips} <= {0, 1}
    assert {event["args"]["operator"] for event in run.events("operator")} >= {"flip", DECODER}


def test_no_native_falls_back_to_sampling(tmp_path, plain):
    run = traced("operators.py", cwd=tmp_path, flags=["--no-native"])
    assert_unharmed(run, plain)
    assert level(run) == "sampled" and "--no-native" in run.notes
    assert run.capture.spans.filter(pl.col("kind").is_in(["operator", "operator_task"])).is_empty()
    assert run.capture.lanes.filter(role="dali-pool", loader=run.loader("dynamic").id).height == 2


def test_nsight_keeps_its_variable(tmp_path, plain):
    run = traced("operators.py", cwd=tmp_path, env={"NVTX_INJECTION64_PATH": str(tmp_path / "libToolsInjection64.so")})
    assert_unharmed(run, plain)
    assert level(run) == ("tasks" if SEES_POOLS else "sampled") and "Nsight" in run.notes
    assert (run.spans("dynamic", "operator_task").height > 0) == SEES_POOLS


@with_pools
def test_entering_after_build_still_shows_the_pool(tmp_path):
    run = untraced("operators.py", "late", cwd=tmp_path)
    assert level(run) == "tasks" and "built before tracing began" in run.notes
    assert run.spans("dynamic", "operator_task").height > 0
    assert run.summary_of("dynamic")["samples"] == 20


def traced_by_a_copy(folder, library):
    """Trace with a copy of the package, whose C++ library is `library`, or missing."""
    package = shutil.copytree(Path(looptrace.__file__).parent, folder / "looptrace", ignore=lambda *_: ["__pycache__"])
    path = package / "libraries" / "dali" / "native" / Path(native.path()).name
    path.unlink()
    if library:
        path.write_bytes(library)
    return succeeded(execute([sys.executable, "-m", "looptrace", "run", "-o", "run", SCRIPTS / "operators.py"], folder))


@pytest.mark.parametrize("library", [None, b"not a library"], ids=["never built", "does not load"])
def test_without_the_library_it_falls_back_to_sampling(tmp_path, plain, library):
    run = traced_by_a_copy(tmp_path, library)
    assert_unharmed(run, plain)
    assert level(run) == "sampled" and "C++ compiler" in run.notes


def test_an_unknown_pool_is_left_alone(tmp_path, plain):
    """A library that expects another signature is in the same position as ours beside another DALI."""
    library = Path(native.path()).read_bytes()
    expecting_another = library.replace(
        b"ThreadPoolFacade7AddWorkESt8functionIFvvEEl", b"ThreadPoolFacade7AddWorkESt8functionIFvvEEb"
    )
    assert expecting_another != library
    run = traced_by_a_copy(tmp_path, expecting_another)
    assert_unharmed(run, plain)
    assert level(run) == "operators" and "not one that looptrace was tested on" in run.notes
    assert run.spans("dynamic", "operator_task").is_empty()
    for executor in EXECUTORS:
        decodes = run.spans(executor, "decode").filter(pl.col("batch") < 5)
        assert decodes.select("name", "batch").rows() == [(DECODER, batch) for batch in range(5) for _ in range(4)]
