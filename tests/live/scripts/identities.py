"""Samples that know who made them, under each start method."""

import contextlib
import multiprocessing
import os
import sys
import threading

from telling import tell
from torch.utils.data import DataLoader, get_worker_info

import looptrace


class Witness:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        info = get_worker_info()
        with looptrace.span("inside"):
            seen = [index, os.getpid(), threading.get_native_id(), info and info.id]
        return seen, list(looptrace.whoami())


class Fork(Witness): ...


class Spawn(Witness): ...


class Forkserver(Witness): ...


class NoWorkers(Witness): ...


def initialize(worker_id):
    pass


if __name__ == "__main__":
    loaders = [DataLoader(NoWorkers(), 3, shuffle=True, collate_fn=list)]
    for kind in (Fork, Spawn, Forkserver):
        options = {"multiprocessing_context": kind.__name__.lower(), "worker_init_fn": initialize}
        loaders.append(DataLoader(kind(), 3, shuffle=True, num_workers=2, collate_fn=list, **options))

    # A forkserver that is already running has missed every later change to the environment.
    multiprocessing.set_forkserver_preload(["torch"])
    early = multiprocessing.get_context("forkserver").Process(target=int)
    early.start()
    early.join()

    with looptrace.trace("run") if "block" in sys.argv else contextlib.nullcontext():
        for loader in loaders:
            tell(**{type(loader.dataset).__name__: list(loader)})
