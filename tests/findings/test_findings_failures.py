"""Each failure, beside a twin that must not raise it."""

import signal

import pytest
from hand_built import SECOND, findings, found, job, rank, verdict

from looptrace.profile.evidence import Hang, Memory, ProcessRecord, UnfinishedFetch
from looptrace.summary.job import summarize

HANG = Hang(seconds=60, window=(2 * SECOND, 62 * SECOND), beyond=60)


def worker(number=1, **fields):
    return ProcessRecord(pid=200 + number, label=f"worker {number}", worker_id=number, **fields)


def fetch(**fields):
    """Worker 1 was last seen to make progress 60 s before the records end."""
    times = {"start": SECOND, "last_progress": 2 * SECOND, "end": 62 * SECOND}
    return UnfinishedFetch(pid=201, label="worker 1", worker_id=1, epoch=0, batch=96, index=770, **times, **fields)


def test_worker_died():
    died = found("worker-died", rank(worker_records=[worker(exit_status=-signal.SIGKILL)], unfinished=[fetch()]))
    assert (died.kind, died.is_fatal) == ("failure", True)
    assert died.evidence.items() >= {"worker_id": 1, "signal": "SIGKILL", "batch": 96, "index": 770}.items()
    assert "out-of-memory killer" in died.advice


@pytest.mark.parametrize("status", [None, 0, -signal.SIGTERM])
def test_a_worker_that_ends_as_workers_do_has_died_only_if_it_was_missed(status):
    assert not found("worker-died", rank(worker_records=[worker(exit_status=status)]))
    assert found("worker-died", rank(worker_records=[worker(exit_status=status, was_missed=True)]))


def test_workers_that_were_interrupted_or_stopped_as_asked_have_not_died():
    assert not found("worker-died", rank(worker_records=[worker(exit_status=-signal.SIGINT)]))
    assert not found("worker-died", rank(worker_records=[worker(exit_status=-signal.SIGKILL)]), stopped=True)


def test_the_worker_that_crashed_is_named_before_one_that_was_terminated():
    dead = [worker(0, exit_status=-signal.SIGTERM, was_missed=True, end=1), worker(exit_status=-signal.SIGSEGV, end=2)]
    assert found("worker-died", rank(worker_records=dead)).evidence["signal"] == "SIGSEGV"


def test_worker_stalled():
    stuck = fetch(has_hung=True, blocked_in="futex_wait_queue", stack=["data.py:12 in __getitem__"])
    stalled, *others = findings(rank(unfinished=[stuck], hang=HANG))
    assert (stalled.id, stalled.kind, stalled.is_fatal, others) == ("worker-stalled", "failure", True, [])
    assert (stalled.evidence["seconds"], stalled.evidence["index"], stalled.cost_seconds) == (60, 770, 60)
    assert "when the worker was forked" in stalled.advice
    assert not found("worker-stalled", rank(unfinished=[fetch()]))


def test_a_stalled_worker_that_the_loop_never_waited_for_is_not_fatal():
    assert [each.id for each in findings(rank(unfinished=[fetch(has_hung=True)]))] == [
        "too-few-workers",
        "worker-stalled",
    ]


def test_loop_stalled():
    stalled = found("loop-stalled", rank(hang=Hang(seconds=60, window=HANG.window, beyond=60, inside="worker_init")))
    assert (stalled.kind, stalled.is_fatal, stalled.evidence) == ("failure", True, {"seconds": 60, "in": "worker_init"})
    assert "A call to worker_init_fn never finished" in stalled.message
    assert "timeline" in stalled.advice


def test_a_wait_that_a_pause_or_a_death_explains_is_no_stall():
    assert not found("loop-stalled", rank(hang=Hang(seconds=60, window=HANG.window, beyond=60, paused=50)))
    assert not found("loop-stalled", rank(hang=HANG, worker_records=[worker(exit_status=1)]))


def test_sample_raised():
    raised = found("sample-raised", rank(unfinished=[fetch(is_open=False, error="OSError")], raised_fetches=3))
    assert (raised.kind, raised.is_fatal) == ("failure", False)
    assert raised.evidence.items() >= {"error": "OSError", "fetches": 3, "index": 770}.items()
    assert "Load that sample by itself" in raised.advice
    assert not found("sample-raised", rank(unfinished=[fetch(is_open=False, error="KeyboardInterrupt")]))


def test_shm_pressure():
    def at_peak(peak):
        one = rank(worker_records=[worker()], memory=Memory(shm_peak=peak))
        return found("shm-pressure", one, machine={"shm_size": 64_000_000})

    pressure = at_peak(60_000_000)
    assert (pressure.kind, pressure.is_fatal) == ("failure", False)
    assert pressure.evidence == {"shm_size": 64_000_000, "shm_peak": 60_000_000, "exhausted": False}
    assert "--shm-size" in pressure.advice
    assert not at_peak(32_000_000)


@pytest.mark.parametrize("machine", [{"shm_size": 64_000_000}, {}])
def test_running_out_of_shared_memory_is_fatal_whether_or_not_its_size_is_known(machine):
    first = findings(rank(worker_records=[worker(ran_out_of=["shm"])]), machine=machine)[0]
    assert (first.id, first.is_fatal) == ("shm-pressure", True)
    assert first.message.startswith("/dev/shm ran out")


def test_descriptor_leak():
    leak = found("descriptor-leak", rank(worker_records=[worker(descriptors=list(range(50, 1000, 50)))]))
    assert (leak.kind, leak.is_fatal) == ("failure", False)
    assert leak.evidence == {"pid": 201, "peak": 950, "exhausted": False}
    assert "Close the files" in leak.advice
    assert not found("descriptor-leak", rank(worker_records=[worker(descriptors=[50, 51, 950, 950, 950])]))


def test_a_loop_that_runs_out_of_descriptors_is_told_to_let_go_of_its_tensors():
    main = ProcessRecord(pid=100, label="main process", ran_out_of=["descriptors"])
    leak = found("descriptor-leak", rank(main=main, worker_records=[worker()]), machine={"descriptor_limit": 1024})
    assert leak.is_fatal
    assert "limit of 1,024" in leak.message
    assert ".clone()" in leak.advice


def test_a_fatal_failure_takes_the_place_of_the_cause_and_of_all_advice_on_speed():
    def crashed():
        return rank(worker_records=[worker(exit_status=-signal.SIGBUS, ran_out_of=["shm"])])

    judged = verdict(crashed(), machine={"shm_size": 64_000_000})
    assert [each.id for each in judged.findings] == ["worker-died", "shm-pressure"]
    assert (judged.sentence, judged.suggestions, judged.advisor) == (judged.findings[0].message, [], None)
    summary = summarize(job(crashed(), status=1))
    assert summary["loaders"][0]["cause"] == "worker-died"
    assert summary["job"]["verdict"].startswith("A worker died. ")
    assert summary["job"]["advice"] is None


def test_a_worker_that_spins_is_said_to_loop_and_is_not_told_to_add_a_timeout():
    places = [("/src/data.py", 22, "__getitem__"), ("/src/data.py", 17, "cut")]
    stalled = found("worker-stalled", rank(unfinished=[fetch(has_hung=True, running_on=places)], hang=HANG))
    assert "probably looping, through data.py:22 in __getitem__ and data.py:17 in cut." in stalled.message
    assert "timeout" not in stalled.advice
    assert stalled.place == ("/src/data.py", 22)
