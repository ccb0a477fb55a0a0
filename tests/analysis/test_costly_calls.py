"""Which frame is charged for a stack's time, and what it is called, on stacks that are written out by hand."""

import pytest
from pytest import approx

from looptrace.packages import package_of, short_path
from looptrace.profile.lines import StackTime
from looptrace.read.origins import Frame
from looptrace.reduce.calls import Call, grouped, seconds
from looptrace.reduce.edit_places import dataset_line
from looptrace.reduce.handed_on import shared_out
from looptrace.reduce.inside_libraries import descended, described

FOLDERS = {"lib": "/env/site-packages", "std": "/usr/lib/python3.11", "own": "/project"}


def call(time, *places, state="running", blocked_on=None, lead=0):
    """Each place is like "lib/yolo/base.py:441 Base.__getitem__"."""
    frames = []
    for place in places:
        (where, _, path), function = place.split()[0].partition("/"), place.split()[1]
        file, line = f"{FOLDERS[where]}/{path}".split(":")
        frames.append(Frame(file, int(line), function, package_of(file), False, where == "lib"))
    sums = StackTime(100 * time, time, 0, time * (state in ("running", "waiting-for-core")))
    return Call("sample", "loading", state, blocked_on, None, tuple(frames), 0, lead, sums)


def shares(calls):
    named = grouped(calls, lambda call: None if call.lead is None else call.frame.line)
    return {line: round(seconds(own), 6) for line, own in named.items()}


def detail(calls, source=None):
    return described(calls, lambda _: source, lambda frame: f"{short_path(frame.file)}:{frame.line}")[1]


GETITEM, LOAD = "lib/yolo/base.py:441 Base.__getitem__", "lib/yolo/base.py:238 Base.load_image"
COMPOSE = "lib/monai/transforms/compose.py:9 Compose.__call__"
SPACING = "lib/monai/transforms/spatial.py:5 Spacingd.__call__"
RESULT = ("own/data.py:1 load", "std/concurrent/futures/_base.py:9 Future.result", "std/threading.py:9 Condition.wait")
TASK = "std/concurrent/futures/thread.py:58 _WorkItem.run"


def test_a_line_that_holds_everything_gives_way_to_the_call_that_spends_it():
    calls = [call(8, GETITEM, LOAD, "lib/yolo/patches.py:60 imread"), call(2, GETITEM, "lib/yolo/base.py:7 Base.pad")]
    decoding, _ = found = sorted(descended(calls, 10), key=lambda call: -call.time.seconds)
    assert shares(found) == {60: 8, 7: 2}
    named = detail([decoding], "im = cv2.imdecode(data, flags)")
    assert named == "cv2.imdecode, called by Base.load_image (yolo/base.py:238)"
    assert detail([decoding], "im = table[rows] * scale(x)").startswith("in imread, called by Base.load_image")


def test_the_descent_ends_where_the_time_divides_into_many_small_parts():
    calls = [call(1, GETITEM, LOAD, f"lib/yolo/parse.py:{line} parse") for line in range(20)]
    assert shares(descended(calls, 20)) == {238: 20}


def test_a_transform_is_one_thing_unless_it_calls_the_dataset_again():
    inner = [call(1, GETITEM, COMPOSE, SPACING, f"lib/monai/utils.py:{line} affine") for line in (1, 2)]
    assert shares(descended(inner, 2)) == {5: 2}
    mixing = call(1, GETITEM, "lib/yolo/augment.py:3 Mosaic.__call__", "lib/yolo/base.py:238 BaseDataset.load_image")
    assert shares(descended([mixing], 1)) == {238: 1}


@pytest.mark.parametrize(
    ("beneath", "expected"),
    [
        ((COMPOSE, SPACING), "in monai: Spacingd"),
        (
            (GETITEM, LOAD, "lib/torchvision/io/image.py:9 decode_jpeg"),
            "in yolo: decode_jpeg, called by Base.load_image",
        ),
        (
            (
                "lib/pandas/core/indexing.py:1 _LocationIndexer.__getitem__",
                "lib/pandas/core/indexing.py:2 _iLocIndexer._getitem_axis",
                "lib/pandas/core/frame.py:3 DataFrame._ixs",
            ),
            "in pandas: DataFrame.iloc",
        ),
        ((), None),
    ],
)
def test_what_is_beneath_the_users_line(beneath, expected):
    assert detail([call(1, "own/data.py:57 load", *beneath)]) == expected


def test_many_files_are_named_by_their_folder():
    reads = [call(1, "own/data.py:1 load", state="blocked", blocked_on=f"/mnt/nfs/{n}/a.jpg") for n in range(3)]
    assert detail(reads) == "waiting for /mnt/nfs"


def waiting(time, *places):
    return call(time, *places or RESULT, state="blocked", blocked_on="a lock")


def test_a_wait_is_shared_among_the_lines_of_the_pool_and_is_priced_as_time_blocked():
    pool = [call(18, TASK, "own/data.py:2 work", lead=1), call(6, TASK, "own/data.py:3 work", lead=1)]
    idle = waiting(50, "std/concurrent/futures/thread.py:81 _worker")
    found = shared_out([waiting(8), call(2, "own/data.py:4 load")], [], [*pool, idle], [], 0, 0)
    assert shares(found) == {2: 6, 3: 2, 4: 2}
    assert sum(each.time.ready for each in found) == approx(2)


def test_a_wait_that_nobody_was_seen_to_serve_has_no_line():
    logger = call(8, "lib/wandb/sock.py:5 read", state="blocked", blocked_on="a socket")
    assert shares(shared_out([waiting(8)], [], [logger], [], 0, 0)) == {None: 8}


def test_a_call_that_waits_for_the_network_through_an_event_loop_keeps_its_line():
    read = waiting(8, "own/data.py:1 load", "lib/fsspec/asyn.py:9 sync", "std/threading.py:9 Event.wait")
    assert shares(shared_out([read], [], [call(1, "lib/fsspec/http.py:5 get")], [], 0, 0)) == {1: 7, 5: 1}


def test_waits_for_the_gil_go_to_the_line_that_holds_it():
    read, stuck = call(2, "own/data.py:1 load", state="blocked"), call(6, "own/data.py:1 load", state="waiting-for-gil")
    assert shares(shared_out([read, stuck, call(2, "own/data.py:2 load")], [], [], [], 3, 0)) == {2: 8, 1: 2}
    assert shares(shared_out([read, stuck], [], [], [], 0, stepping=7)) == {None: 6, 1: 2}


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("data = Scans()\nother = Scans()\nDataLoader(data)", 1),
        ("all = Scans()\ntrain, val = random_split(all, sizes)\nDataLoader(dataset=train)", 1),
        ("def setup(self):\n  self.data = Scans()\ndef loader(self):\n  return DataLoader(self.data)", 2),
        ("data = Scans()\ndata = Photos()\nDataLoader(data)", 3),
        ("data = Scans()\ndef loader(data):\n  return DataLoader(data)", 3),
        ("model = Model()\ntrainer.fit(model)", 2),
    ],
)
def test_the_line_that_built_the_dataset(source, line):
    assert dataset_line(source, source.count("\n") + 1) == line
