"""What keeps a long run's tables small must not change what they hold."""

from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from profiles import summarized

from looptrace.read import columns, read_run, samples

STORED = Path(__file__).parent.parent / "stored"


@given(st.lists(st.sampled_from([None, 0, 7]), min_size=1, max_size=4), st.data())
def test_looking_up_is_gathering(values, data):
    rows = pl.DataFrame({"row": data.draw(st.lists(st.integers(0, len(values) - 1), min_size=1))})
    found = rows.with_columns(columns.looked_up(pl.Series("value", values, pl.Int32), pl.col("row")))
    assert found["value"].to_list() == [values[row] for row in rows["row"]] and found["value"].dtype == pl.Int32


@pytest.mark.parametrize("name", ["format-1", "format-2-past-its-budget"])
def test_a_run_reads_the_same_when_it_is_taken_for_a_long_one(name, monkeypatch):
    plain = read_run(STORED / name)
    causes = [loader["cause"] for loader in summarized(STORED / name)["loaders"]]
    monkeypatch.setattr(columns, "_WORTH_COMPACTING", 1)
    monkeypatch.setattr(samples, "_AT_A_TIME", 50)
    compact = read_run(STORED / name)
    for table in ("spans", "samples", "batches"):
        assert_frame_equal(getattr(compact, table), getattr(plain, table))
    assert [loader["cause"] for loader in summarized(STORED / name)["loaders"]] == causes
