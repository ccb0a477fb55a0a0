"""What is kept of a run that is over budget, and what is said about it."""

import io
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from profiles import summarized

from looptrace.read import read_run
from looptrace.report.chrome import write_trace
from looptrace.report.html import page
from looptrace.report.selection import thinned
from looptrace.report.timeline import sample_bars, span_bars

pytestmark = pytest.mark.needs("torch")


@pytest.fixture(scope="module")
def capture(recorded):
    return read_run(recorded("many_samples"))


@settings(max_examples=25)
@given(budget=st.integers(600, 40_000), anchors=st.lists(st.floats(0, 1), max_size=8))
def test_thinning_keeps_its_budget_and_its_promises(capture, budget, anchors):
    selection = thinned(capture, budget, [int(along * capture.end) for along in anchors])
    thinning = selection.thinning
    assert span_bars(capture, selection).height + sample_bars(capture, selection).height <= 1.05 * budget + 100
    in_a_stretch = pl.any_horizontal((pl.col("end") >= a) & (pl.col("start") <= b) for a, b in thinning.stretches)
    is_promised = in_a_stretch | pl.col("kind").cast(pl.String).is_in(thinning.whole_kinds)
    assert selection.spans.filter(is_promised).height == capture.spans.filter(is_promised).height
    assert selection.samples.filter(in_a_stretch).equals(capture.samples.filter(in_a_stretch))
    assert 13_579 in selection.samples["index"]
    assert f"{selection.spans.height + selection.samples.height:,} of" in thinning.note


def test_a_run_within_budget_is_whole(capture):
    selection = thinned(capture, 50_000)
    assert selection.thinning is None and selection.samples.height == 40_000


def test_detail_is_kept_where_a_finding_points(capture):
    anchor = capture.samples["start"][20_000]
    assert any(start <= anchor <= end for start, end in thinned(capture, 5000, [anchor]).thinning.stretches)


def test_a_thinned_trace_says_so_and_has_every_batch(capture):
    write_trace(capture, selection := thinned(capture, 5000), file := io.BytesIO())
    trace = json.loads(file.getvalue())
    assert trace["otherData"]["thinned"] == selection.thinning.note
    of = lambda category: [event for event in trace["traceEvents"] if event.get("cat") == category]  # noqa: E731
    assert {event["args"]["batch"] for event in of("wait")} >= set(range(400))
    assert len(of("thinning")) == len(selection.thinning.stretches)


def test_a_page_is_thinned_until_it_is_small_enough(capture, monkeypatch):
    summary = summarized(capture.folder)
    monkeypatch.setattr(page, "LARGEST_PAGE", limit := len(page.render_page(capture, summary)) - 20_000)
    smaller = page.render_page(capture, summary)
    assert len(smaller) <= limit and b"has room for only" in smaller
