"""The event writer in Python and its twin in C++ are held to the same behaviour."""

import gc
import os
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace import format as fmt
from looptrace.format import Block, Kind
from looptrace.read import read_run
from looptrace.record.control import Control
from looptrace.record.event_writer import EventWriter
from looptrace.record.recorder import Recorder
from looptrace.redaction import safe_key

INDICES = st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=700)
KEYS = st.lists(st.text(max_size=20), min_size=1, max_size=5)


@pytest.fixture(scope="module", params=["Python", pytest.param("C++", marks=pytest.mark.needs("g++"))])
def new_recorder(request):
    def new(run, **options):
        capture = Path(run, fmt.CAPTURE_FOLDER)
        (capture / fmt.SCRATCH_FOLDER).mkdir(parents=True)
        (capture / fmt.CONTROL_FILE).write_bytes(Control.initial_content({"native": request.param == "C++", **options}))
        recorder = Recorder(str(capture))
        assert isinstance(recorder.begin.__self__, EventWriter) == (request.param == "Python")
        return recorder

    return new


def fetch(recorder, keys, dataset_keys=None):
    block = recorder.sample_block(len(keys), keys, dataset_keys)
    event = recorder.begin(Kind.FETCH, recorder.subject(name="fetch"), 0, 0, block.position)
    block.items = keys
    assert (list(block), len(block)) == (keys, len(keys))
    block.start_collating()
    event.end(None, len(keys))


def open_descriptors():
    return [int(name) for name in os.listdir("/dev/fd") if os.path.exists(f"/dev/fd/{name}")]


@given(st.lists(INDICES | KEYS, min_size=1, max_size=20))
def test_every_sample_is_read_back_in_order(new_recorder, batches):
    with tempfile.TemporaryDirectory() as run:
        recorder = new_recorder(run)
        for keys in batches:
            fetch(recorder, keys)
        samples = read_run(Path(run)).samples
    found = [index if key is None else key for index, key in samples.select("index", "key").iter_rows()]
    assert found == [safe_key(key) if type(key) is str else key for keys in batches for key in keys]
    assert samples["start"].is_sorted() and (samples["end"] >= samples["start"]).all()


def test_keys_that_only_begin_as_indices_are_kept_as_text(new_recorder, tmp_path):
    recorder = new_recorder(tmp_path)
    for keys in ([1, "b"], [1, 2**70], []):
        fetch(recorder, keys)
    fetch(recorder, [3, 4], [30, 40])
    rows = read_run(tmp_path).samples.select("index", "dataset_index", "key").rows()
    assert rows == [*((None, None, key) for key in ("1", "b", "1", str(2**70))), (3, 30, None), (4, 40, None)]


def test_a_list_that_grows_while_it_is_loaded_stays_inside_its_block(new_recorder, tmp_path):
    recorder = new_recorder(tmp_path)
    block, neighbour = recorder.sample_block(2), recorder.sample_block(5)
    block.items = keys = [0, 1]
    for key in block:
        keys.extend([key + 2] * (key < 8))
    assert keys == list(range(10))
    assert [neighbour.read(word) for word in range(Block.STAMPS + 6)] == [5] + [0] * 9


def test_each_field_of_an_event_is_read_back(new_recorder, tmp_path):
    recorder = new_recorder(tmp_path)
    subject, since = recorder.subject(name="x"), recorder.now()
    for error in (None, StopIteration(), KeyError()):
        event = recorder.begin(Kind.SPAN, subject, 2)
        event.set_batch(3)
        event.set_value(2**40)
        assert event.end(error, 4) >= event.started > since
    recorder.begin(Kind.SPAN, subject)
    recorder.add(Kind.SPAN, subject, 5, 6, since, recorder.now(), 7)
    spans = read_run(tmp_path).spans
    assert spans.select("epoch", "batch", "value", "count", "outcome").rows() == [
        (5, 6, 7, 0, "done"),
        *((2, 3, 2**40, 4, outcome) for outcome in ("done", "exhausted", "raised")),
        (None, None, 0, 0, "open"),
    ]
    assert set(spans["tid"]) == {event.tid} == {recorder.tid()} == {threading.get_native_id()}


def test_sleeping_is_told_from_running(new_recorder, tmp_path):
    recorder = new_recorder(tmp_path)
    event = recorder.begin(Kind.SPAN, recorder.subject(name="x"))
    time.sleep(0.3)
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        pass
    event.end()
    assert 0.04e9 < read_run(tmp_path).spans["cpu"].item() < 0.2e9


def test_many_threads_lose_nothing_and_leave_no_descriptors(new_recorder, tmp_path):
    def work():
        time.sleep(0.001)
        for number in range(1500):
            fetch(recorder, [number])

    recorder, interval = new_recorder(tmp_path), sys.getswitchinterval()
    fetch(recorder, [0])
    descriptors = len(open_descriptors())
    threads = [threading.Thread(target=work) for _ in range(16)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    capture = read_run(tmp_path)
    assert (capture.problems, capture.samples.height) == ([], 1 + 16 * 1500)
    assert len(open_descriptors()) < descriptors + 8  # a thread may still be winding down


def test_a_descriptor_that_the_program_closed_and_reused_stays_the_programs(new_recorder, tmp_path):
    def record():
        before = set(open_descriptors())
        recorder = new_recorder(tmp_path)
        fetch(recorder, [0])
        taken_over.extend(set(open_descriptors()) - before)
        for number in taken_over:
            os.dup2(own.fileno(), number)
        for _ in range(500):
            fetch(recorder, [0])

    taken_over = []
    with open(tmp_path / "own", "w+b", buffering=0) as own:
        own.write(b"1 2 3\n")
        (thread := threading.Thread(target=record)).start()
        thread.join()
        time.sleep(0.1)  # for the thread's destructors
        for number in taken_over:
            assert os.pread(number, 10, 0) == b"1 2 3\n"
            os.close(number)
    assert len(taken_over) <= 1 and read_run(tmp_path).samples.height == 501


def test_it_holds_on_to_nothing(new_recorder, tmp_path):
    recorder, keys = new_recorder(tmp_path, budget=10**6), [10**9]
    fetch(recorder, keys)
    gc.collect()
    allocated, references = sys.getallocatedblocks(), (sys.getrefcount(keys), sys.getrefcount(keys[0]))
    for _ in range(30_000):  # through several scratch files
        fetch(recorder, keys)
        fetch(recorder, ["text"])
        recorder.add(Kind.STEP, 0, 0, 0, recorder.begin(Kind.SPAN, 0).started, recorder.now())
    gc.collect()
    assert sys.getallocatedblocks() - allocated < 1000
    assert (sys.getrefcount(keys), sys.getrefcount(keys[0])) == references
    writer = weakref.ref(recorder.writer)
    del recorder
    assert writer() is None


def test_a_wrong_argument_is_an_error(new_recorder, tmp_path):
    recorder = new_recorder(tmp_path)
    for call in (
        recorder.begin,
        recorder.sample_block,
        lambda: recorder.sample_block("1"),
        lambda: recorder.add(1, 1, 1, 1, 0, 0),
    ):
        with pytest.raises(TypeError):
            call()
