"""Jobs in a sandbox such as gVisor, whose clock of CPU time moves in ticks of 10 ms."""

import numpy as np
import polars as pl
import pytest
from constructed import File, Job, Run, steady

TICK = 10


@pytest.fixture(autouse=True)
def _in_a_sandbox(monkeypatch):
    """A span is given the ticks that fell while it ran, and no thread's time in the queue for a core is known."""
    event, write_note, block, phases = File.event, File.note, File.block, np.random.default_rng(0)

    def in_ticks(cpu):
        return (cpu + phases.uniform(0, TICK)) // TICK * TICK

    def ticking_block(file, stamps, indices, process_cpu):
        file.ticks = in_ticks(process_cpu)
        return block(file, stamps, indices, file.ticks)

    def ticking_event(file, kind, *times, cpu=0, queued=0, **fields):
        event(file, kind, *times, cpu=file.ticks if kind.name == "FETCH" else in_ticks(cpu), **fields)

    monkeypatch.setattr(File, "block", ticking_block)
    monkeypatch.setattr(File, "event", ticking_event)
    monkeypatch.setattr(File, "note", lambda *note, **fields: write_note(*note, **fields, has_schedstat=False))


def fetches_of(folder, **costs):
    return Run(folder, Job(batches=1500, **costs).act()).trace().fetches


def share_on_the_cpu(fetches, column="cpu"):
    return fetches.select(pl.col(column).sum() / (pl.col("end") - pl.col("start")).sum()).item()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("cpu", "blocked"), [(0.75, 0), (6, 0), (40, 0), (0.5, 0.5), (0, 1)])
def test_cpu_time_is_taken_from_sums_over_many_fetches(tmp_path, workers, cpu, blocked):
    fetches = fetches_of(tmp_path, workers=workers, cpu=cpu, blocked=steady(blocked))
    assert share_on_the_cpu(fetches) == pytest.approx(cpu / (cpu + blocked), abs=0.07)
    assert share_on_the_cpu(fetches, "process_cpu") <= share_on_the_cpu(fetches) + 0.02  # so no helper threads


def test_a_rare_wait_for_storage_is_not_taken_for_cpu_work(tmp_path):
    fetches = fetches_of(tmp_path, cpu=0.75, blocked=lambda index: 60 * (index % 100 == 50))
    is_slow = pl.col("end") - pl.col("start") > 50e6
    assert share_on_the_cpu(fetches.filter(is_slow)) < 0.1 and share_on_the_cpu(fetches.filter(~is_slow)) > 0.9
