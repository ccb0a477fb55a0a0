"""The writer and the readers agree, whatever is written and wherever the file is damaged."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace import format as fmt
from looptrace.errors import LooptraceError
from looptrace.format import Kind
from looptrace.observe.live.tail import Tail
from looptrace.read import read_run
from looptrace.read.files import read_file
from looptrace.record.control import Control
from looptrace.record.recorder import Recorder

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def new_recorder(run):
    capture = Path(run, fmt.CAPTURE_FOLDER)
    capture.mkdir()
    (capture / fmt.CONTROL_FILE).write_bytes(Control.initial_content({}))
    recorder = Recorder(str(capture))
    return recorder, capture / (recorder.writer.stem + fmt.CAPTURE_SUFFIX)


def fetch(recorder, keys):
    block = recorder.sample_block(len(keys), keys)
    event = recorder.begin(Kind.FETCH, recorder.subject(name="fetch"), -1, -1, block.position)
    block.items = keys
    assert list(block) == keys
    event.end()


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 6000)), min_size=1, max_size=8))
def test_following_a_file_as_it_grows_sees_what_reading_it_does(rounds):
    with tempfile.TemporaryDirectory() as run:
        recorder, path = new_recorder(run)
        tail, count = Tail(path), 0
        for events, note_size in rounds:
            for value in range(count, count := count + events):
                recorder.begin(Kind.SPAN, 0, -1, -1, value).end()
            recorder.subject(name="x" * note_size)
            with tail:
                assert [event.value for event in tail.newest_events()] == list(reversed(range(count)))
            assert list(tail.subjects.values()) == read_file(path).about("subject")


def test_a_segment_that_was_never_made_is_stepped_over(tmp_path):
    recorder, _ = new_recorder(tmp_path)
    recorder.subject(name="first")
    recorder.writer._file.length += 4096  # as Ctrl-C can leave it
    fetch(recorder, [1, 2])
    capture = read_run(tmp_path)
    assert (capture.problems, capture.samples.height) == ([], 2)


def test_a_segment_that_was_made_and_never_used_is_stepped_over(tmp_path):
    recorder, _ = new_recorder(tmp_path)
    fetch(recorder, [1])
    recorder.writer._file.extend(fmt.Stream.EVENTS, 8192)  # as a signal handler that raises can leave it
    for _ in range(100):
        fetch(recorder, [1])
    capture = read_run(tmp_path)
    assert (capture.problems, capture.samples.height) == ([], 101)


@given(st.data())
def test_a_run_with_a_file_cut_short_anywhere_can_still_be_read(data):
    with tempfile.TemporaryDirectory() as folder:
        run = Path(shutil.copytree(STORED, Path(folder, "run")))
        path = data.draw(st.sampled_from(sorted(run.glob("capture/*.ltc"))))
        content = path.read_bytes()
        path.write_bytes(content[: data.draw(st.integers(0, len(content) // 8 - 1)) * 8 + 1])
        assert [problem for problem in read_run(run).problems if path.name in problem]


def test_a_newer_format_is_refused_by_name(tmp_path):
    recorder, path = new_recorder(tmp_path)
    recorder.subject(name="x")
    with path.open("r+b") as file:
        file.seek(len(fmt.MAGIC))
        file.write(bytes([fmt.VERSION + 1]))
    with pytest.raises(LooptraceError, match="Upgrade looptrace"):
        read_run(tmp_path)
