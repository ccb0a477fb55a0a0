"""trace.json, in Chrome's Trace Event format.

Events are formatted by Polars, a column at a time, which is many times faster than `json`.
"""

import io
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import polars as pl

from looptrace.read import Capture
from looptrace.read.batches import ADDRESS
from looptrace.read.tables import OPERATOR_KINDS
from looptrace.report.counters import counters
from looptrace.report.nesting import FREE_KINDS, crossing_spans
from looptrace.report.selection import Selection
from looptrace.report.timeline import sample_bars, span_bars

Event = dict[str, Any]

TRACE_BUDGET = 400_000  # spans: about 90 MB, which Perfetto opens in seconds
_ROWS_AT_A_TIME = 200_000
_FIRST_SPARE_ID = 10_000_000  # above Linux's largest pid, and any GPU's lane
_NOTICE_PID = _FIRST_SPARE_ID - 1
_MOST_QUEUE_POINTS = 20_000
_SAMPLE_ADDRESS = ("worker_id", "epoch", "batch")
_FRACTIONS = pl.Series([f".{nanoseconds:03}" for nanoseconds in range(1000)])

_kind = pl.col("kind")


def write_trace(capture: Capture, selection: Selection, file: IO[bytes], guests: Iterable[Event] = ()) -> None:
    """`guests` are another profiler's events, already on our clock."""
    lanes = with_unique_ids(capture.lanes)
    spans, samples = span_bars(capture, selection), sample_bars(capture, selection)
    about: Event = {"command": capture.job.command, "unix_origin_ns": capture.unix_origin}
    if watching := capture.job.watching:
        about |= {"sampled": watching.note}
    if thinning := selection.thinning:
        about |= {"thinned": thinning.note, "whole_stretches_ns": thinning.stretches}
    file.write(b'{"displayTimeUnit":"ms","otherData":%b,"traceEvents":[\n' % json.dumps(about).encode())
    is_loose = pl.col("span").is_in(crossing_spans(spans, samples)) & _kind.is_in(FREE_KINDS)
    _write(file, spans.filter(~is_loose), _span(capture, lanes, "X", _extent()))
    for phase, time in (("b", "start"), ("e", "end")):
        timing = pl.format('"ts":{},"id2":{{"local":"{}"}}', _us(time), pl.col("span"))
        _write(file, spans.filter(is_loose), _span(capture, lanes, phase, timing))
    _write_samples(file, capture, lanes, samples)
    _write_arrows(file, selection.spans.filter("is_detailed"), lanes)
    _write_counters(file, capture, selection, lanes)
    for event in itertools.chain(guests, _whole_stretches(selection), _sampled_stretch(capture)):
        file.write(json.dumps(event).encode() + b",\n")
    file.write(",\n".join(map(json.dumps, _names(capture, lanes))).encode() + b"\n]}\n")


def with_unique_ids(lanes: pl.DataFrame) -> pl.DataFrame:
    """Real pids and thread ids, but for those that another host or an earlier process had too.

    Those get the next spare number. Perfetto's ids have 32 bits, and in containers every host has the same pids.
    """
    owned = pl.concat(lanes.select("process", id=name) for name in ("pid", "tid")).unique().sort("process", "id")
    is_taken = ~pl.col("id").is_first_distinct()
    owned = owned.with_columns(free=pl.when(is_taken).then(_FIRST_SPARE_ID + is_taken.cum_sum()).otherwise("id"))

    def renumbered(name: str) -> pl.Series:
        return lanes.select("process", id=name).join(owned, on=["process", "id"], maintain_order="left")["free"]

    return lanes.with_columns(pid=renumbered("pid"), tid=renumbered("tid"))


def _span(capture: Capture, lanes: pl.DataFrame, phase: str, timing: pl.Expr) -> pl.Expr:
    is_operator = _kind.is_in(OPERATOR_KINDS)
    has_address = pl.col("loader").is_not_null() & _kind.is_in(["fetch", "wait"])
    arguments = _fields(
        loader=_loader_name(capture),
        worker_id=_or_null(pl.when(~is_operator).then("worker_id"), has_address),
        epoch=_or_null(pl.col("epoch"), has_address),
        batch=_or_null(pl.col("batch"), has_address),
        indices=pl.col("indices"),
        operator=_or_null(_text(pl.col("operator")), is_operator),
        thread_index=pl.col("thread_index"),
        index_in_batch=pl.col("index_in_batch"),
        index=pl.col("index"),
        stage=_text(pl.col("stage")),
        site=_text(pl.col("site")),
        samples=pl.col("samples"),
        bytes=pl.col("bytes"),
        cpu_us=_us("cpu"),
        queued_us=_us("queued"),
        unfinished=pl.when("unfinished").then(True),
    )
    line = '{{"ph":"' + phase + '","cat":"{}","name":{},{},{},"args":{{{}}}}}'
    return pl.format(line, _kind, _text(pl.col("name")), _thread(lanes), timing, arguments)


def _write_samples(file: IO[bytes], capture: Capture, lanes: pl.DataFrame, samples: pl.DataFrame) -> None:
    """What the samples of one fetch share is formatted once."""
    address = _fields(
        loader=_or_null(_loader_name(capture)), **{name: _or_null(pl.col(name)) for name in _SAMPLE_ADDRESS}
    )
    head = pl.format('{{"ph":"X","cat":"sample","name":"sample",{},"args":{{{}', _thread(lanes), address)
    heads = capture.spans.filter(_kind == "fetch").select("span", head=head)
    key = _text(pl.col("key")) if samples["key"].count() else pl.col("key")
    own = _fields(
        index=_or_null(pl.coalesce(key, pl.col("index").cast(pl.String))),
        dataset_index=pl.col("dataset_index"),
        unfinished=pl.when("unfinished").then(True),
    )
    for part in samples.iter_slices(_ROWS_AT_A_TIME):
        _write(
            file, part.join(heads, on="span", maintain_order="left"), pl.format("{},{}}},{}}}", "head", own, _extent())
        )


def _write_arrows(file: IO[bytes], spans: pl.DataFrame, lanes: pl.DataFrame) -> None:
    """From each producer of a batch to the moment that the loop has it.

    Perfetto draws from whichever span starts first, so an arrow ends on the delivery and never on the wait.
    """
    sources = spans.filter(_kind == "fetch", pl.col("outcome") == "done")
    deliveries = spans.filter(_kind == "wait", pl.col("outcome") == "done", pl.col("batch").is_not_null())
    arrows = (
        pl.concat([sources, _last_operators(spans)])
        .join(deliveries.select(*ADDRESS, "lane", "end"), on=ADDRESS, suffix="_to")
        .filter(pl.col("lane") != pl.col("lane_to"))
        .with_row_index("arrow", offset=1)
    )
    for phase, side in (('"s"', ""), ('"f","bp":"e"', "_to")):
        # One nanosecond in from the end: by then the span's children have closed.
        place = _thread(lanes, "lane" + side), _us(pl.col("end" + side) - 1)
        line = '{{"ph":' + phase + ',"cat":"batch","name":"batch","id":{},{},"ts":{}}}'
        _write(file, arrows, pl.format(line, "arrow", *place))


def _last_operators(spans: pl.DataFrame) -> pl.DataFrame:
    runs = spans.filter(_kind == "operator", pl.col("outcome") == "done").drop_nulls(ADDRESS)
    return runs.sort("end").unique(ADDRESS, keep="last", maintain_order=True)


def _write_counters(file: IO[bytes], capture: Capture, selection: Selection, lanes: pl.DataFrame) -> None:
    points = counters(capture, _MOST_QUEUE_POINTS if selection.thinning else None)
    first, last = selection.window
    holds_until = pl.col("time").shift(-1, fill_value=capture.end).over("process", "name")
    points = points.filter(holds_until >= first, pl.col("time") <= last)
    points = points.join(lanes.select("process", "pid").unique(), on="process", maintain_order="left")
    line = '{{"ph":"C","name":{},"pid":{},"ts":{},"args":{{"value":{}}}}}'
    time = _us(pl.col("time").clip(first))
    _write(file, points, pl.format(line, _text(pl.col("name")), "pid", time, pl.col("value").round(3)))


def _whole_stretches(selection: Selection) -> Iterator[Event]:
    """A track that shows where a thinned trace can be taken at its word."""
    if thinning := selection.thinning:
        track = {"pid": _NOTICE_PID, "tid": _NOTICE_PID}
        yield {"ph": "M", "name": "process_name", **track, "args": {"name": "some spans are left out of this trace"}}
        yield {"ph": "M", "name": "process_sort_index", **track, "args": {"sort_index": -1}}
        for start, end in thinning.stretches:
            timing = {"ts": start / 1000, "dur": (end - start) / 1000}
            yield {
                "ph": "X",
                "cat": "thinning",
                "name": "full detail",
                **track,
                **timing,
                "args": {"note": thinning.note},
            }


def _sampled_stretch(capture: Capture) -> Iterator[Event]:
    """A track that says that the spans of a job that was watched from outside are estimates."""
    if watching := capture.job.watching:
        track = {"pid": _NOTICE_PID - 1, "tid": _NOTICE_PID - 1}
        yield {"ph": "M", "name": "process_name", **track, "args": {"name": "sampled from outside"}}
        yield {"ph": "M", "name": "process_sort_index", **track, "args": {"sort_index": -2}}
        timing = {"ts": 0, "dur": capture.end / 1000}
        yield {
            "ph": "X",
            "cat": "sampled",
            "name": "estimated spans",
            **track,
            **timing,
            "args": {"note": watching.note},
        }


def _names(capture: Capture, lanes: pl.DataFrame) -> Iterator[Event]:
    def metadata(name: str, pid: int, tid: int, /, **args: object) -> Event:
        return {"ph": "M", "name": name, "pid": pid, "tid": tid, "args": args}

    has_ranks = any(process.rank for process in capture.processes)
    for order, (number, pid) in enumerate(lanes.select("process", "pid").unique(maintain_order=True).iter_rows()):
        process = capture.processes[number]
        label = process.label if process.loader is None else f"{capture.loaders[process.loader].name} {process.label}"
        yield metadata("process_name", pid, pid, name=f"rank {process.rank} {label}" if has_ranks else label)
        yield metadata("process_sort_index", pid, pid, sort_index=order)
    for lane, pid, tid, name in lanes.select("lane", "pid", "tid", "name").iter_rows():
        yield metadata("thread_name", pid, tid, name=name)
        yield metadata("thread_sort_index", pid, tid, sort_index=lane)
    if lanes.is_empty():  # the list must not end in a comma
        yield metadata("process_name", 0, 0, name="nothing was recorded")


def _write(file: IO[bytes], rows: pl.DataFrame, line: pl.Expr) -> None:
    for part in rows.iter_slices(_ROWS_AT_A_TIME):
        lines = part.lazy().select(line).collect()
        # Not straight to the file, since Polars would turn a full disk into an error of its own.
        lines.write_csv(text := io.BytesIO(), include_header=False, quote_style="never", line_terminator=",\n")
        file.write(text.getbuffer())


def _thread(lanes: pl.DataFrame, lane: str = "lane") -> pl.Expr:
    return pl.lit(lanes.select(pl.format('"pid":{},"tid":{}', "pid", "tid")).to_series()).gather(pl.col(lane))


def _loader_name(capture: Capture) -> pl.Expr:
    names = pl.Series([json.dumps(loader.name) for loader in capture.loaders], dtype=pl.String)
    return pl.lit(names).gather(pl.col("loader"))


def _fields(**values: pl.Expr) -> pl.Expr:
    """The inside of a JSON object, without the values that are null."""
    fields = (pl.lit(f'"{name}":') + value.cast(pl.String) for name, value in values.items())
    return pl.concat_str(fields, separator=",", ignore_nulls=True)


def _or_null(value: pl.Expr, where: pl.Expr | bool = True) -> pl.Expr:
    """Keeps a field that readers count on, even when it has no value."""
    return pl.coalesce(value.cast(pl.String), pl.when(where).then(pl.lit("null")))


def _us(nanoseconds: pl.Expr | str) -> pl.Expr:
    """Exact decimal microseconds: rounding would make neighbouring spans overlap."""
    whole = (pl.col(nanoseconds) if isinstance(nanoseconds, str) else nanoseconds).clip(0)
    return pl.concat_str(whole // 1000, pl.lit(_FRACTIONS).gather(whole % 1000))


def _extent() -> pl.Expr:
    return pl.format('"ts":{},"dur":{}', _us("start"), _us(pl.col("end") - pl.col("start")))


def _text(value: pl.Expr) -> pl.Expr:
    """A JSON string, or null."""
    encoded = pl.struct(v=value).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return pl.when(value.is_not_null()).then(encoded)
