"""trace.json, in Chrome's Trace Event format.

Events are formatted by Polars, a column at a time, which is many times faster than `json`.
"""

import json
from collections.abc import Iterator
from typing import IO, Any

import polars as pl

from looptrace.model import Capture
from looptrace.model.batches import ADDRESS
from looptrace.model.dali import OPERATOR_KINDS
from looptrace.report.counters import counters
from looptrace.report.timeline import timeline

_ROWS_AT_A_TIME = 200_000
_HOST_STRIDE = 10_000_000  # above Linux's largest pid
_ALWAYS = ("loader", "worker_id", "epoch", "batch")

_kind = pl.col("kind")


def write_trace(capture: Capture, file: IO[bytes]) -> None:
    lanes = _with_unique_ids(capture)
    bars = (
        timeline(capture).drop("pid", "tid").join(lanes.select("lane", "pid", "tid"), on="lane", maintain_order="left")
    )
    about = {"command": capture.job.get("command"), "unix_origin_ns": capture.unix_origin}
    file.write(b'{"displayTimeUnit":"ms","otherData":%b,"traceEvents":[\n' % json.dumps(about).encode())
    nested, loose = _split_by_nesting(bars)
    for part in nested.iter_slices(_ROWS_AT_A_TIME):
        _write(
            file,
            part,
            _event(
                capture,
                '"ph":"X"',
                pl.format('"ts":{},"dur":{}', _us("start"), _us(pl.col("end") - pl.col("start"))),
            ),
        )
    for phase, time in (("b", "start"), ("e", "end")):
        timing = pl.format('"ts":{},"id2":{{"local":"{}"}}', _us(time), pl.col("span"))
        _write(file, loose, _event(capture, f'"ph":"{phase}"', timing))
    _write_arrows(file, capture, lanes)
    _write_counters(file, capture, lanes)
    file.write(",\n".join(map(json.dumps, _names(capture, lanes))).encode() + b"\n]}\n")


def _with_unique_ids(capture: Capture) -> pl.DataFrame:
    """Real pids and thread ids, moved aside only where another host or an earlier process had the same."""
    taken: set[int] = set()
    offsets = []
    tids = dict(capture.lanes.group_by("process").agg("tid").iter_rows())
    for process in capture.processes:
        ids, offset = {process.pid, *tids.get(process.id, ())}, 0
        while any(number + offset in taken for number in ids):
            offset += _HOST_STRIDE
        taken.update(number + offset for number in ids)
        offsets.append(offset)
    offset_by_lane = pl.Series(offsets, dtype=pl.Int64).gather(capture.lanes["process"])
    return capture.lanes.with_columns(pl.col("pid") + offset_by_lane, pl.col("tid") + offset_by_lane)


def _split_by_nesting(bars: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Perfetto drops a span that only partly overlaps another on its thread, so those become async events.

    Our own spans follow the call stack. Steps and the user's spans need not.
    """
    is_free = _kind.is_in(["step", "span"])
    crossing: list[int] = []
    for (_,), lane in bars.filter(is_free.any().over("lane")).group_by("lane"):
        crossing += _crossing(lane.filter(_kind != "step"), _kind == "span")
        crossing += _crossing(lane.filter(~pl.col("span").is_in(crossing).fill_null(False)), _kind == "step")
    is_loose = pl.col("span").is_in(crossing).fill_null(False) & is_free
    return bars.filter(~is_loose), bars.filter(is_loose)


def _crossing(lane: pl.DataFrame, may_move: pl.Expr) -> Iterator[int]:
    """Of the spans that may move, those that must for the rest to nest. The lane is in order of start."""
    if not lane.select(may_move.any()).item():
        return
    stack: list[tuple[int, int, bool]] = []
    for span, start, end, movable in lane.select("span", "start", "end", may_move).iter_rows():
        while stack and stack[-1][1] <= start:
            stack.pop()
        if stack and stack[-1][1] < end and movable:
            yield span
            continue
        while stack and stack[-1][1] < end and stack[-1][2]:
            yield stack.pop()[0]
        stack.append((span, end, movable))


def _event(capture: Capture, phase: str, timing: pl.Expr) -> pl.Expr:
    loader_names = {loader.id: loader.name for loader in capture.loaders}
    is_operator = _kind.is_in(OPERATOR_KINDS)
    is_loaders = pl.col("loader").is_not_null() | (_kind == "sample")
    arguments = {
        "loader": _text(pl.col("loader").replace_strict(loader_names, default=None, return_dtype=pl.String)),
        "worker_id": pl.when(~is_operator).then("worker_id"),
        "epoch": pl.col("epoch"),
        "batch": pl.col("batch"),
        "index": pl.coalesce(_text(pl.col("key")), pl.col("index").cast(pl.String)),
        "dataset_index": pl.col("dataset_index"),
        "indices": pl.col("indices"),
        "operator": pl.when(is_operator).then(_text(pl.col("operator"))),
        "thread_index": pl.col("thread_index"),
        "index_in_batch": pl.col("index_in_batch"),
        "stage": _text(pl.col("stage")),
        "samples": pl.col("samples"),
        "bytes": pl.col("bytes"),
        "cpu_us": _us("cpu"),
        "queued_us": _us("queued"),
        "unfinished": pl.when("unfinished").then(pl.lit("true")),
    }
    shown_if_null = {
        **dict.fromkeys(_ALWAYS, is_loaders & _kind.is_in(["sample", "fetch", "wait"])),
        "index": _kind == "sample",
        "operator": is_operator,
    }
    fields = []
    for name, value in arguments.items():
        value = value.cast(pl.String)
        if name in shown_if_null:
            value = pl.coalesce(value, pl.when(shown_if_null[name]).then(pl.lit("null")))
        fields.append(pl.lit(f'"{name}":') + value)
    return pl.concat_str(
        pl.lit(f'{{{phase},"cat":"'),
        _kind.cast(pl.String),
        pl.lit('","name":'),
        _text(pl.col("name")),
        pl.format(',"pid":{},"tid":{},', "pid", "tid"),
        timing,
        pl.lit(',"args":{'),
        pl.concat_str(fields, separator=",", ignore_nulls=True),
        pl.lit("}}"),
    )


def _write_arrows(file: IO[bytes], capture: Capture, lanes: pl.DataFrame) -> None:
    """From each producer of a batch to the moment that the loop has it.

    Perfetto draws from whichever span starts first, so an arrow ends on the delivery and never on the wait.
    """
    spans = capture.spans.drop("pid", "tid").join(lanes.select("lane", "pid", "tid"), on="lane")
    sources = spans.filter(_kind == "fetch", pl.col("outcome") == "done")
    deliveries = spans.filter(_kind == "wait", pl.col("outcome") == "done", pl.col("batch").is_not_null())
    arrows = (
        pl.concat([sources, _last_operators(spans)])
        .join(deliveries.select(*ADDRESS, "lane", "pid", "tid", "end"), on=ADDRESS, suffix="_to")
        .filter(pl.col("lane") != pl.col("lane_to"))
        .with_row_index("arrow", offset=1)
    )
    head = '{{"cat":"batch","name":"batch","id":{},"pid":{},"tid":{},"ts":{},'
    # One nanosecond in from the end: by then the span's children have closed.
    _write(file, arrows, pl.format(head + '"ph":"s"}}', "arrow", "pid", "tid", _us(pl.col("end") - 1)))
    _write(
        file,
        arrows,
        pl.format(head + '"ph":"f","bp":"e"}}', "arrow", "pid_to", "tid_to", _us(pl.col("end_to") - 1)),
    )


def _last_operators(spans: pl.DataFrame) -> pl.DataFrame:
    runs = spans.filter(_kind == "operator", pl.col("outcome") == "done").drop_nulls(ADDRESS)
    return runs.sort("end").unique(ADDRESS, keep="last", maintain_order=True)


def _write_counters(file: IO[bytes], capture: Capture, lanes: pl.DataFrame) -> None:
    pids = lanes.select("process", "pid").unique()
    points = counters(capture).join(pids, on="process", maintain_order="left")
    line = '{{"ph":"C","name":{},"pid":{},"ts":{},"args":{{"value":{}}}}}'
    _write(file, points, pl.format(line, _text(pl.col("name")), "pid", _us("time"), pl.col("value").round(3)))


def _names(capture: Capture, lanes: pl.DataFrame) -> Iterator[dict[str, Any]]:
    def metadata(name: str, pid: int, tid: int, /, **args: object) -> dict[str, Any]:
        return {"ph": "M", "name": name, "pid": pid, "tid": tid, "args": args}

    has_ranks = len({process.rank for process in capture.processes}) > 1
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
    lines = rows.lazy().select(line).collect()
    lines.write_csv(file, include_header=False, quote_style="never", line_terminator=",\n")


def _us(nanoseconds: pl.Expr | str) -> pl.Expr:
    """Exact decimal microseconds: rounding would make neighbouring spans overlap."""
    whole = (pl.col(nanoseconds) if isinstance(nanoseconds, str) else nanoseconds).clip(0)
    return pl.concat_str(whole // 1000, pl.lit("."), (whole % 1000).cast(pl.String).str.zfill(3))


def _text(value: pl.Expr) -> pl.Expr:
    """A JSON string, or null."""
    encoded = pl.struct(v=value).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return pl.when(value.is_not_null()).then(encoded)
