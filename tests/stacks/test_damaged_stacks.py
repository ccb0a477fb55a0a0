"""Damage to the streams of stacks is named, and what precedes it is kept."""

import shutil

import damage
import pytest
from sampling import sampled

from looptrace import format as fmt
from looptrace.format import Stream
from looptrace.observe.live.lines import leading_line, recorded_stacks
from looptrace.observe.live.tail import Tail
from looptrace.read import read_run
from looptrace.read.stack_stages import staged


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return sampled("napping.py", cwd=tmp_path_factory.mktemp("sound"))


@pytest.fixture
def file(sound, tmp_path):
    run = shutil.copytree(sound.folder, tmp_path / "run")
    return next(path for path in run.glob("capture/*.ltc") if b'"topic": "function"' in path.read_bytes())


def change(file, stream, record, fields, place, **changes):
    with Tail(file) as tail:
        at = tail.slots(stream, record.size)[0][place]
    values = dict(zip(fields, record.unpack_from(file.read_bytes(), at), strict=True))
    damage.overwrite(file, at, record.pack(*(values | changes).values()))


def read(file, words):
    capture = read_run(file.parents[1])
    assert any(file.name in problem and words in problem for problem in capture.problems), capture.problems
    assert staged(capture).height == capture.stacks.height
    return capture


@pytest.mark.parametrize("fault", [{"time": 5}, {"weight": -1}, {"weight": 2**60}, {"state": 77}, {"tid": -3}])
def test_an_impossible_stack_ends_them(file, fault):
    change(file, Stream.STACKS, fmt.STACK, fmt.STACK_FIELDS, 5, **fault)
    assert read(file, "stack 6 is impossible").stacks.height == 5


def test_a_stack_whose_frames_are_absent_ends_them(file):
    change(file, Stream.STACKS, fmt.STACK, fmt.STACK_FIELDS, 5, stack=2**31)
    assert read(file, "frames that it does not hold").stacks.height == 5


@pytest.mark.parametrize("fault", [{"parent": 1}, {"id": 9}, {"line": -1}, {"function": 2**30}])
def test_nothing_is_built_on_an_impossible_frame(file, fault):
    change(file, Stream.FRAMES, fmt.FRAME, fmt.FRAME_FIELDS, 0, **fault)
    assert read(file, "frame").frames.height == 0


def test_the_newest_stacks_can_be_followed_live(file, sound):
    with Tail(file) as tail:
        ((time, frames),) = recorded_stacks(tail).values()
    newest = sound.capture.stacks.row(-1, named=True)
    assert time == newest["time"] + sound.capture.origin
    assert bool(leading_line(frames)) == bool(sound.capture.frames.filter(stack=newest["stack"]).height)
