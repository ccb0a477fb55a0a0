"""Spends a while in each state, and blocked on each kind of thing, all at once: each has a process of its own."""

import gc
import hashlib
import os
import socket
import sys
import threading
import time

SECONDS = 2.0


def spin(seconds=SECONDS):
    end = time.monotonic() + seconds
    while time.monotonic() < end:  # spins
        pass  # spins


def sleep():
    time.sleep(SECONDS)  # sleep


def lock():
    held = threading.Lock()
    held.acquire()
    held.acquire(timeout=SECONDS)  # lock


def pipe():
    out, into = os.pipe()
    threading.Timer(SECONDS, os.write, (into, b".")).start()
    os.read(out, 1)  # pipe


def file():
    os.mkfifo("fifo")
    threading.Timer(SECONDS, os.open, ("fifo", os.O_WRONLY)).start()
    os.open(os.path.abspath("fifo"), os.O_RDONLY)  # file


def connection():
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname())
    os.write(1, b'{"port": %d}\n' % server.getsockname()[1])
    threading.Timer(SECONDS, server.accept()[0].send, (b".",)).start()
    client.recv(1)  # socket


def garbage():
    kept, end = [[] for _ in range(100_000)], time.monotonic() + SECONDS
    while kept and time.monotonic() < end:
        gc.collect()  # gc


def starved_of_the_gil():
    def starve():
        time.sleep(0.01)  # gil

    sys.setswitchinterval(2 * SECONDS)
    threading.Thread(target=starve).start()
    spin()


def outside_the_gil():
    data, end = bytes(1 << 22), time.monotonic() + SECONDS
    while time.monotonic() < end:
        hashlib.sha256(data)  # released


def naïve_名前():
    time.sleep(SECONDS)  # unicode


for work in (sleep, lock, pipe, file, connection, garbage, starved_of_the_gil, outside_the_gil, naïve_名前):
    if os.fork() == 0:
        work()
        os._exit(0)
for _ in range(9):
    os.wait()  # child
