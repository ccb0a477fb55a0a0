"""Keeps what a program writes from depending on the scheduler or on the moments at which garbage is collected."""

import gc
import itertools
import multiprocessing
import multiprocessing.util
import os
import threading

from torch._utils import ExceptionWrapper
from torch.utils.data._utils.worker import _ResumeIteration
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

PATIENCE = 60  # seconds


def write_to(path):
    """The Nth process that this one forks writes to PATH.N, so that no two of them take turns in one file."""
    forks = []

    def redirect(name):
        output = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for descriptor in (1, 2):
            os.dup2(output, descriptor)
        os.close(output)

    redirect(path)
    os.register_at_fork(before=lambda: forks.append(f"{path}.{len(forks)}"), after_in_child=lambda: redirect(forks[-1]))


def take_workers_outputs(path):
    """Yields what each forked worker wrote, in the order in which they started, and removes their files."""
    for name in itertools.takewhile(os.path.exists, (f"{path}.{number}" for number in itertools.count())):
        with open(name) as file:
            yield file.read()
        os.remove(name)


def share_a_temporary_folder():
    """A worker with a folder of its own would remove it on leaving, while another thread may be adding a socket."""
    multiprocessing.util.get_temp_dir()


def keep_failed_epochs():
    """torch raises a worker's error from a local variable, which ties the epoch's iterator into a cycle. Its workers
    would stop at whichever allocation set off a collection, perhaps in a later worker. This keeps such cycles, and no
    others, so a cycle of looptrace's still shows as an epoch that has workers for too long."""
    original, kept = ExceptionWrapper.reraise, []

    def reraise(wrapper):
        try:
            original(wrapper)
        except Exception as error:
            if id(error) in map(id, error.__traceback__.tb_next.tb_frame.f_locals.values()):
                kept.append(error)
            raise

    ExceptionWrapper.reraise = reraise


def _running_epochs():
    kind = _MultiProcessingDataLoaderIter
    return [each for each in gc.get_referrers(kind) if type(each) is kind and vars(each).get("_worker_pids_set")]


def left_running():
    """Counts the epochs that still have workers, and the workers that outlive their epoch.

    A running epoch's own workers are not counted, since one whose share of a stream has ended leaves when it pleases.
    """
    epochs = _running_epochs()
    strays = set(multiprocessing.active_children()) - {worker for epoch in epochs for worker in epoch._workers}
    for worker in strays:
        worker.join(PATIENCE)
    if not epochs:  # From Python 3.12, the next fork warns if the threads of closed queues are still there.
        for thread in threading.enumerate():
            if thread.name == "QueueFeederThread":
                thread.join(PATIENCE)
    return {"epochs": len(epochs), "stray workers": sum(worker.is_alive() for worker in strays)}


def wait_for_idle_workers():
    """Python kills the workers that are left when a program ends. After this, each has started, has done all that it
    was sent, and holds no lock. A worker answers a request to resume only when it has dealt with all before it."""
    for epoch in _running_epochs():
        for worker, queue, is_active in zip(epoch._workers, epoch._index_queues, epoch._workers_status, strict=True):
            if is_active or epoch._persistent_workers:
                queue.put(_ResumeIteration())
                while not isinstance(epoch._get_data()[0], _ResumeIteration):
                    pass
            else:
                worker.join(PATIENCE)
