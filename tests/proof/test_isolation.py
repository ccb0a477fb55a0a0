"""Whatever a dataset does in a child of the check, the job finds everything as it left it."""

import contextlib
import ctypes
import mmap
import multiprocessing
import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import shared_memory

import numpy as np
import psutil
import pytest
from in_children import checked
from running import eventually

from looptrace.record import sealing


def in_a_child(function, **options):
    def work():
        yield {"result": function()}

    check = checked({"only": work}, **options)
    return check.fault() or check.fact("only", "result")


def test_a_files_offset_stays_and_the_child_reads_on_from_it(tmp_path):
    (path := tmp_path / "data").write_bytes(b"abcdef")
    with path.open("rb", buffering=0) as file:
        file.read(2)
        assert in_a_child(lambda: file.read().decode()) == "cdef" and file.read() == b"cdef"


def test_nothing_is_printed_or_logged_twice(tmp_path, capfd):
    with (tmp_path / "log").open("w") as log:
        log.write("once")  # It is still in the buffer.
        assert in_a_child(lambda: [print("more", file=log, flush=True), print("out"), os.write(2, b"err")][2]) == 3
    assert (tmp_path / "log").read_text() == "once" and capfd.readouterr() == ("", "")


def test_the_child_reads_back_its_own_files_and_leaves_none(tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir(), (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (data / "old").write_text("old"), (data / "doomed").touch()

    def cache():
        (data / "cache" / "deep").mkdir(parents=True)
        with tempfile.NamedTemporaryFile(dir=data, delete=False) as file:
            np.save(file, [1, 2])
        os.replace(file.name, data / "cache" / "deep" / "x.npy")
        with open(data / "old", "a") as old:
            old.write("er")
        (data / "doomed").unlink()
        return [
            np.load(data / "cache" / "deep" / "x.npy").tolist(),
            (data / "old").read_text(),
            sorted(os.listdir(data)),
        ]

    assert in_a_child(cache) == [[1, 2], "older", ["cache", "old"]]
    assert sorted(os.listdir(data)) == ["doomed", "old"] and (data / "old").read_text() == "old"
    assert not os.listdir(scratch)


@pytest.mark.skipif(ctypes.CDLL(None).syscall(444, None, 0, 1) < 1, reason="this kernel has no Landlock")
def test_c_code_and_other_programs_cannot_write(tmp_path):
    assert in_a_child(lambda: subprocess.run(["touch", tmp_path / "new"]).returncode) == 1
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript("create table seen (n); insert into seen values (1)")
        assert "OperationalError" in in_a_child(lambda: database.executescript("delete from seen"))
        assert in_a_child(lambda: database.execute("select n from seen").fetchall()) == [[1]]
    assert os.listdir(tmp_path) == ["db"]


def test_shared_memory_of_every_kind_is_copied(tmp_path):
    counter, anonymous, named = (
        multiprocessing.Value("i", 5),
        mmap.mmap(-1, 8),
        shared_memory.SharedMemory(None, True, 8),
    )
    (mapped := np.memmap(tmp_path / "cache", np.uint8, "w+", shape=4))[:] = 7

    def change():
        counter.get_lock().acquire()
        counter.value += 1
        anonymous[0], mapped[0], (again := shared_memory.SharedMemory(named.name)).buf[0] = 1, 1, 1
        return [counter.value, mapped.tolist(), again.buf[0]]

    try:
        assert in_a_child(change) == [6, [1, 7, 7, 7], 1]
        assert counter.get_lock().acquire(timeout=1) and (counter.value, anonymous[0], mapped[0], named.buf[0]) == (
            5,
            0,
            7,
            0,
        )
    finally:
        named.unlink()


def test_a_managers_cache_is_copied():
    with multiprocessing.get_context("fork").Manager() as manager:
        cache = manager.dict(old=1)
        assert in_a_child(lambda: [cache.update(new=2), cache["old"], "new" in cache]) == [None, 1, True]
        assert dict(cache) == {"old": 1}


def test_the_jobs_sockets_and_pipes_are_out_of_reach():
    (ours, theirs), (reading, writing) = socket.socketpair(), os.pipe()
    with ours, theirs, open(reading, "rb", 0) as source, open(writing, "wb", 0) as sink:
        theirs.send(b"x"), sink.write(b"y")
        assert in_a_child(lambda: len(ours.recv(1) + source.read(1))) == 0
        assert "open connections" in in_a_child(lambda: ours.send(b"z"))
        assert ours.recv(1) + source.read(1) == b"xy"


def test_a_pool_of_threads_that_has_been_used_still_works():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert in_a_child(lambda: pool.submit(int, "3").result(), patience=20) == 3


def test_a_child_that_crashes_or_exits_says_so():
    assert "killed by SIGKILL" in in_a_child(lambda: os.kill(os.getpid(), signal.SIGKILL))
    assert "exit status 3" in in_a_child(lambda: os._exit(3))


def test_a_child_that_hangs_is_ended_with_what_it_started():
    def hang():
        yield {"pids": [os.getpid(), subprocess.Popen(["sleep", "600"]).pid]}
        time.sleep(600)

    check = checked({"only": hang}, patience=2)
    assert "had not finished after 2.0 s" in check.fault()

    def is_gone(pid):
        return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE

    eventually(lambda: all(map(is_gone, check.fact("only", "pids"))))


def test_a_seal_opens_only_whole_and_with_its_key():
    key, content = bytes(32), b"label 7" * 9
    sealed = sealing.seal(key, content)
    assert sealing.unseal(key, sealed) == content and sealed != sealing.seal(key, content)
    assert [sealing.unseal(bytes(31) + b"x", sealed), sealing.unseal(key, sealed[:-8]), sealing.unseal(key, "=")] == [
        None
    ] * 3


def test_the_key_is_made_once_and_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    key = sealing.read_key(path := sealing.prepare_key())
    assert sealing.read_key(sealing.prepare_key()) == key and os.stat(path).st_mode & 0o077 == 0
    monkeypatch.setenv(sealing.KEY_VARIABLE, "guessable")
    with pytest.raises(sealing.LooptraceError, match="too short"):
        sealing.prepare_key()
