"""A damaged run gives all that precedes the damage and names the file. A sound one is never called damaged."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import damage
import fuzz_reader
import pytest
from click.testing import CliRunner
from test_capture_files import STORED, fetch, new_recorder

import looptrace
from looptrace import format as fmt
from looptrace.cli import commands
from looptrace.format import Block, Kind, Outcome, Stream
from looptrace.read import read_run

HOUR = 3600 * 10**9
WRITING = """
import pathlib, sys
from test_capture_files import fetch, new_recorder
recorder, _ = new_recorder(sys.argv[1])
for number in range(100_000):
    recorder.subject(name=str(number // 50))
    fetch(recorder, list(range(20)))
    if number == 0:
        print(flush=True)
"""


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run")


def file_with(run, text):
    return next(path for path in sorted(run.glob("capture/*.ltc")) if text.encode() in path.read_bytes())


@pytest.fixture
def main(run):
    return file_with(run, '"title": "Squares"')


@pytest.fixture
def worker(run):
    return file_with(run, '"topic": "worker"')


def events_of(path, kind):
    return [(at, event) for at, event in damage.events_by_offset(path.read_bytes()).items() if event["kind"] == kind]


def change_event(path, kind, place, /, **changes):
    """A change that is a function is given the event."""
    at, event = events_of(path, kind)[place]
    changed = event | {name: change(event) if callable(change) else change for name, change in changes.items()}
    damage.overwrite(path, at, fmt.EVENT.pack(*changed.values()))


def change_notes(path, change):
    notes = [json.loads(text) for text in damage.notes(path.read_bytes()).values()]
    damage.rewrite_notes(path, [json.dumps(note).encode() for note in change(notes)])


def read_with_warning(run, path, words):
    capture = read_run(run)
    assert any(path.name in problem and words in problem for problem in capture.problems), capture.problems
    return capture


def test_seeded_damage_never_breaks_the_contract(tmp_path):
    outcomes = {
        fuzz_reader.try_case(number, [STORED], tmp_path / str(number), has_outputs=number % 20 == 0)
        for number in range(100)
    }
    assert outcomes >= {"read with a warning", "read without one"}


@pytest.mark.parametrize(
    "changes",
    [
        {"kind": 999},
        {"outcome": 7},
        {"start": 1},
        {"end": lambda event: event["start"] - 1},
        {"end": 2**62},
        {"end": lambda event: event["end"] + HOUR},
        {"count": -(2**31)},
        {"batch": -2},
    ],
)
def test_an_impossible_event_ends_its_file(run, main, changes):
    change_event(main, Kind.WAIT, 3, **changes)
    capture = read_with_warning(run, main, "is impossible")
    assert capture.is_damaged
    assert capture.batches.filter("delivered")["batch"].to_list() == [0, 1, 2]
    assert capture.end == read_run(STORED).end


def test_a_worker_that_outlives_the_run_was_still_at_work_when_it_ended(run, worker):
    change_event(worker, Kind.WORKER, 0, end=lambda event: event["end"] + HOUR)
    capture = read_run(run)
    assert (capture.problems, capture.end) == ([], read_run(STORED).end)
    assert capture.spans.filter(kind="worker", outcome="open").height == 1


def test_a_kill_while_an_event_is_being_ended_is_no_damage(run, worker):
    change_event(worker, Kind.FETCH, -1, outcome=Outcome.OPEN)
    assert read_run(run).problems == []


@pytest.mark.parametrize(
    ("word", "value"),
    [(Block.SIZE, 2**40), (Block.SIZE, -1), (Block.LAYOUT, 2**20), *((Block.STAMPS + 2, t) for t in (0, 1, 2**55))],
)
def test_an_impossible_block_loses_only_its_own_samples(run, worker, word, value):
    damage.overwrite(worker, events_of(worker, Kind.FETCH)[1][1]["value"] + 8 * word, fmt.NOTE_LENGTH.pack(value))
    capture, sound = read_with_warning(run, worker, "samples of 1 of its fetches"), read_run(STORED)
    assert (capture.samples.height, capture.spans.height) == (sound.samples.height - 4, sound.spans.height)


def test_blocks_that_a_full_disk_kept_out_of_the_file_are_no_damage(run, worker):
    change_event(worker, Kind.FETCH, -1, value=fmt.FILE_HEADER.size)
    failure = {"topic": "write-failed", "at": events_of(worker, Kind.FETCH)[-1][1]["start"]}
    change_notes(file_with(run, '"topic": "run"'), lambda notes: [*notes, failure])
    assert read_run(run).problems == []


def test_a_blank_page_is_damage_only_in_a_run_that_has_ended(run):
    launcher = file_with(run, '"topic": "seen"')
    readings = damage.slots(launcher.read_bytes(), Stream.READINGS, fmt.READING.size)
    damage.overwrite(launcher, readings[130], bytes(4096))
    assert read_with_warning(run, launcher, "blank").readings.height == 130
    fuzz_reader.forget_the_end(run)
    assert read_run(run).problems == []


def test_a_note_that_lacks_a_field_is_lost_alone(run, main):
    def without_settings(notes):
        del next(note for note in notes if note.get("title") == "Squares")["settings"]["num_workers"]
        return notes

    change_notes(main, without_settings)
    capture = read_with_warning(run, main, "'loader' note has no valid 'settings'")
    assert [loader.kind for loader in capture.loaders] == ["dali"]


def test_unknown_topics_and_fields_are_allowed(run, main):
    change_notes(main, lambda notes: [{"topic": "new", "loader": [], "time": "?"}, *(n | {"new": [1]} for n in notes)])
    capture = read_run(run)
    assert capture.problems == [] and capture.batches.equals(read_run(STORED).batches)


def test_a_note_whose_writer_was_interrupted_does_not_hide_the_rest(tmp_path):
    recorder, _ = new_recorder(tmp_path)
    recorder.subject(name="first")
    recorder.writer.reserve(Stream.NOTES, 64)
    fetch(recorder, [1, 2])
    capture = read_run(tmp_path)
    assert (capture.problems, capture.spans["name"].to_list()) == ([], ["fetch"])


def test_a_missing_file_is_noticed(run, main, worker):
    worker.unlink()
    assert f"worker pid {worker.name.split('-')[1]}, so some samples are missing" in read_run(run).problems[0]
    file_with(run, '"topic": "run"').rename(hidden := run / "launcher")
    assert "The launcher's file is missing" in read_run(run).problems[0]
    hidden.rename(run / "capture" / "launcher.ltc")
    main.unlink()
    assert "is missing or damaged" in read_run(run).problems[0]


def test_a_copy_counts_once_and_a_hidden_file_not_at_all(run, worker):
    shutil.copy(worker, copy := worker.with_stem(worker.stem + " copy"))
    worker.with_name("._" + worker.name).write_bytes(b"Mac OS X")
    capture = read_with_warning(run, copy, "repeats")
    assert not capture.is_damaged
    assert len(capture.problems) == 1 and capture.samples.equals(read_run(STORED).samples)


@pytest.mark.parametrize("size", [None, 2**39, 2**62, -64])
def test_a_huge_file_or_length_is_not_loaded(run, main, size):
    length = main.stat().st_size
    if size:
        damage.overwrite(main, length, fmt.SEGMENT_HEADER.pack(fmt.SEGMENT_MAGIC, Stream.SAMPLES, size))
    os.truncate(main, 2**40)
    tracemalloc.start()
    try:
        capture = read_with_warning(run, main, "is unreadable")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert capture.batches.equals(read_run(STORED).batches)


def test_pipes_in_a_run_are_not_opened(run, tmp_path):
    for name in ("pipe.ltc", "recording-at"):
        os.mkfifo(run / "capture" / name)
    read_with_warning(run, Path("pipe.ltc"), "is not a file")
    assert CliRunner().invoke(commands, ["report", str(run), "-o", str(tmp_path / "copy")]).exit_code == 0


def test_an_absurd_version_costs_only_its_file(run, worker):
    damage.overwrite(worker, len(fmt.MAGIC), b"\xff\xff\xff\x7f")
    assert len(read_with_warning(run, worker, "needs an upgrade").loaders) == 2


@pytest.mark.parametrize("command", ["report", "export", "predict", "compare"])
def test_every_command_passes_the_warning_on(run, worker, command):
    os.truncate(worker, worker.stat().st_size - 1)
    words = [command, *[run] * (1 + (command == "compare"))]
    done = subprocess.run([sys.executable, "-m", "looptrace", *words], capture_output=True, text=True)
    assert f"{worker.name} is damaged" in " ".join((done.stdout + done.stderr).split())


def test_load_warns(run, worker):
    os.truncate(worker, worker.stat().st_size - 1)
    with pytest.warns(UserWarning, match="cut short"):
        assert looptrace.load(run).samples.height == read_run(STORED).samples.height


def test_a_file_that_is_being_written_or_was_killed_is_sound(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", WRITING, tmp_path], cwd=Path(__file__).parent, stdout=subprocess.PIPE
    ) as writer:
        try:
            writer.stdout.readline()
            live = [read_run(tmp_path).problems for _ in range(10)]
        finally:
            writer.kill()
    killed = read_run(tmp_path)
    assert not any(live) and killed.problems == [] and killed.samples.height >= 20
