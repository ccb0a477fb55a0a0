import pytest
from running import SCRIPTS, looptrace, succeeded, traced, untraced

SCRIPT = "stream_stages.py"

pytestmark = pytest.mark.needs("datasets", "webdataset", "litdata")


def place(remark):
    lines = enumerate((SCRIPTS / SCRIPT).read_text().splitlines(), 1)
    (number,) = (number for number, line in lines if line.endswith(f"# {remark}"))
    return f"{SCRIPT}:{number}"


ROWS = [
    ("read", None, place("reads rows"), None, 240),
    ("format", None, None, 240, 240),
    ("map", "double", place("doubles"), 240, 240),
    ("filter", "is_even", place("filters"), 240, 120),
    ("shuffle", None, place("shuffles"), 120, 120),
]
SHARDS = [
    ("read", None, place("reads shards"), None, 240),
    ("decode", None, place("decodes"), 240, 240),
    ("map", "augment", place("augments"), 240, 240),
    ("select", "is_third", place("selects"), 240, 80),
    ("to_tuple", None, place("selects"), 80, 80),
]
CHUNKS = [
    ("read", None, place("reads chunks"), None, 240),
    ("decode", None, None, 240, 240),
    ("transform", "label", place("reads chunks"), 240, 240),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return traced(SCRIPT, cwd=tmp_path_factory.mktemp("stages"))


def entry(run, remark):
    (found,) = (each for each in run.summary["loaders"] if f"({place(remark)})" in each["name"])
    return found


def outline(loader):
    fields = ("name", "function", "place", "elements_in", "elements_out")
    return [tuple(stage[name] for name in fields) for stage in loader["stream_stages"]]


@pytest.mark.parametrize("where", ["in the loop", "forked"])
@pytest.mark.parametrize(
    ("stream", "stages", "costly"),
    [("rows", ROWS, "is_even"), ("shards", SHARDS, "augment"), ("chunks", CHUNKS, "label")],
)
def test_each_stage_has_its_function_line_counts_and_own_time(run, where, stream, stages, costly):
    loader = entry(run, f"{stream}, {where}")
    assert outline(loader) == stages
    assert sum(stage["share"] for stage in loader["stream_stages"]) <= 1.001
    costliest = max(loader["stream_stages"], key=lambda stage: stage["share"])
    assert costliest["function"] == costly and costly in costliest["advice"]


def test_a_spawned_worker_has_the_same_stages(run):
    def but_reads(stages):  # which have no function to tell them apart, and so no place here
        return [stage for stage in stages if stage[0] not in ("read", "decode")]

    assert but_reads(outline(entry(run, "all, spawned"))) == but_reads(ROWS + SHARDS + CHUNKS)


def test_a_stream_that_a_worker_builds_has_its_lines_and_counts_rows_of_tables(run):
    assert ("filter", "<lambda>", place("late"), 240, 120) in outline(entry(run, "built in the worker"))


def test_waiting_for_the_librarys_threads_is_not_blocking(run):
    waits = entry(run, "rows, in the loop")["wait_seconds"]
    assert waits["loading: running"] > 0.8 and waits.get("loading: blocked", 0) < waits["loading: running"]


def test_the_sleep_at_the_end_of_a_shuffle_is_the_shuffles(run):
    _read, formatting, _map, _filter, shuffle = entry(run, "rows, in the loop")["stream_stages"]
    assert shuffle["share"] > formatting["share"]


def test_a_stream_is_still_seen_to_shard_itself(run):
    assert not entry(run, "rows, in the loop")["may_repeat_data"]


def test_stages_are_spans_in_the_trace(run):
    assert {"filter is_even", "map augment", "transform label"} <= {each["name"] for each in run.events("stream_stage")}


def test_faster_takes_a_stage(run):
    succeeded(looptrace("predict", "run", "--faster", "augment=2", cwd=run.folder.parent))


def test_data_pickles_state_and_tracebacks_are_as_untraced(run):
    assert run.said == untraced(SCRIPT, cwd=run.folder.parent).said


def test_a_changed_library_loses_only_the_stages(run, tmp_path):
    changed = traced(SCRIPT, "changed", cwd=tmp_path, check=False)
    (loader,) = changed.summary["loaders"]
    assert changed.status == 0 and "the stages of Hugging Face streams failed" in changed.notes
    assert (loader["samples"], loader["stream_stages"]) == (120, []) and loader["stages"]
