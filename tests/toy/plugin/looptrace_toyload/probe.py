"""Runs in the job, and records each epoch, each wait for a batch and each sample."""

from looptrace.probes.callers import call_site
from looptrace.probes.chains import Link, begin_iteration
from looptrace.probes.introspection import name_of
from looptrace.probes.overrides import impose
from looptrace.record.probe import Probe
from looptrace_toyload import LIBRARY

probe = Probe("toyload")


@probe.around("toyload", "Loader.__iter__")
def _begin_epoch(recorder, loader):
    title, site = name_of(loader.dataset), call_site()
    impose(recorder, title, site, loader, LIBRARY.settings)
    pool = Link(
        name="load",
        runs_on="threads",
        width=loader.workers,
        buffer=loader.queue_depth,
        per_batch=loader.batch_size,
        settings={"width": "workers", "buffer": "queue_depth"},
    )
    yield from begin_iteration(recorder, loader, site, [pool], kind=LIBRARY.kind, title=title)


@probe.around("toyload", "Epoch.__next__")
def _wait(recorder, epoch):
    if chain := recorder.attached.get(epoch):
        yield from chain.wait()


@probe.around("toyload", "Loader.load")
def _load(recorder, loader, index):
    if chain := recorder.attached.get(loader):
        yield from chain.load(index=index)
