"""Ties each sampled stack to the work that its thread was doing, and to the user's own line."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from looptrace.read.dialect import dialect_of
from looptrace.read.origins import leading_frames
from looptrace.read.tables import Capture

# The kinds of span that give a stage. Of those around a stack, the one that began last counts.
_STAGE_OF_KIND = {
    **dict.fromkeys(("fetch", "thread", "thread_task", "python_function"), "sample"),
    "sampler": "sampler",
    **dict.fromkeys(("prepare", "spawn", "worker_init", "build", "reset"), "startup"),
    "step": "step",
    **dict.fromkeys(("wait", "collect", "output", "shutdown"), "wait"),
    **dict.fromkeys(("dispatch", "serialize", "send", "receive", "pin", "feed"), "handoff"),
}
STAGES = ("sample", "collate", "sampler", "startup", "handoff", "wait", "step", "setup", "idle")
NONE = -1

# A sample is slow if it takes this many times the median of its loader's, and longer than losing its core explains.
SLOW_FACTOR, _SHORTEST_SLOW_NS = 5, 10_000_000

_ENOUGH_FOR_A_MEDIAN = 500_000
_THREAD = ["process", "tid"]


def staged(capture: Capture, unshown: Sequence[int] = ()) -> pl.DataFrame:
    """`capture.stacks`, in the same order, with these columns added.

    loader, stage; span and sample, as rows of `capture.spans` and `capture.samples` or -1; slow; and from
    `leading_frames`, file, line, function, is_own, inside, depth and floor. A stack with no frames has no line.
    The spans of `unshown` loaders are passed over, so that their stacks go to the loaders around them.
    """
    stacks = capture.stacks.with_row_index("row")
    stacks = _with_stages(capture, stacks.join(_innermost_spans(capture, stacks, unshown), on="row", how="left"))
    stacks = _with_samples(capture, stacks)
    stacks = stacks.join(leading_frames(capture), on="stack", how="left").sort("row")
    return stacks.select(
        *capture.stacks.columns,
        "loader",
        "stage",
        pl.col("span", "sample").cast(pl.Int64).fill_null(NONE),
        pl.col("slow").fill_null(False),
        "file",
        "line",
        "function",
        pl.col("is_own").fill_null(False),
        "inside",
        "depth",
        "floor",
    )


def _innermost_spans(capture: Capture, stacks: pl.DataFrame, unshown: Sequence[int]) -> pl.DataFrame:
    """row, span. Spans are numbered by start, outermost first, so the innermost has the highest number."""
    found = [pl.DataFrame(schema={"row": pl.UInt32, "span": pl.UInt32})]
    spans = capture.spans.filter(~pl.col("loader").is_in(unshown).fill_null(False)) if unshown else capture.spans
    spans, times = spans.select("span", "kind", *_THREAD, "start", "end"), stacks["time"].to_numpy()
    # Stacks are far fewer than spans, so most spans hold none.
    holds_any = np.searchsorted(times, spans["start"].to_numpy()) < np.searchsorted(times, spans["end"].to_numpy())
    for alike in spans.filter(holds_any, pl.col("kind").is_in(list(_STAGE_OF_KIND))).partition_by("kind"):
        left = stacks.select("row", *_THREAD, "time")
        # Spans of one kind nest only when loaders do: a validation loop's steps lie inside one training step.
        while alike.height:
            latest = left.join_asof(alike, left_on="time", right_on="start", by=_THREAD, check_sortedness=False)
            found.append(latest.filter(pl.col("time") < pl.col("end")).select("row", "span"))
            alike = alike.filter(pl.col("end") > pl.col("start").shift(-1).over(_THREAD))
    return pl.concat(found).group_by("row").agg(pl.col("span").max())


def _with_stages(capture: Capture, stacks: pl.DataFrame) -> pl.DataFrame:
    spans = capture.spans.select("span", "kind", "loader", "collate_start", "fetch")[
        stacks["span"].drop_nulls().unique()
    ]
    rows = [(p.id, p.pid, p.role, p.loader, p.ready) for p in capture.processes]
    schema = {"process": pl.Int32, "pid": pl.Int64, "role": pl.String, "works_for": pl.Int32, "ready": pl.Int64}
    stacks = stacks.join(spans, on="span", how="left").join(pl.DataFrame(rows, schema, orient="row"), on="process")
    is_main_thread, is_worker = pl.col("tid") == pl.col("pid"), pl.col("role") == "worker"
    # Beside loaders' processes, a job has launchers, servers and multiprocessing's own helpers.
    is_the_script = (pl.col("role") == "main") if capture.loaders else pl.lit(True)
    is_chains = pl.col("loader").is_in([x.id for x in capture.loaders if dialect_of(x.kind).works_by_element])
    stage = (
        pl.when(pl.col("time") >= pl.col("collate_start"))
        .then(pl.lit("collate"))
        .when(is_chains & pl.col("kind").is_in(["wait", "collect"]) & (pl.col("state") != "blocked"))
        .then(pl.lit("collate"))  # whatever follows a chain's last pool runs as its elements are asked for
        .when(pl.col("span").is_not_null())
        .then(pl.col("kind").cast(pl.String).replace(_STAGE_OF_KIND))
        .when(is_worker & is_main_thread & (pl.col("time") < pl.col("ready")).fill_null(True))
        .then(pl.lit("startup"))
        .when(is_main_thread & is_the_script)
        .then(pl.lit("setup"))
        .otherwise(pl.lit("idle"))
    )
    return stacks.with_columns(stage=stage, loader=pl.coalesce("loader", "works_for"))


def _with_samples(capture: Capture, stacks: pl.DataFrame) -> pl.DataFrame:
    """A thread that helps with a sample is tied to the one that its fetch was on at the time."""
    loading = stacks.filter(pl.col("stage") == "sample").select("row", "time", fetch=pl.coalesce("fetch", "span"))
    timed = capture.samples.select("fetch", "start", "end").with_row_index("sample")
    samples = timed.filter(pl.col("fetch").is_in(loading["fetch"].implode())).drop_nulls()
    some = timed.gather_every(max(1, timed.height // _ENOUGH_FOR_A_MEDIAN)).drop_nulls()
    fetches, origin = capture.spans.select("loader", "source", "detailed"), ["loader", "source"]
    length = pl.col("end") - pl.col("start")
    usual = some.hstack(fetches[some["fetch"]]).group_by(origin).agg(usual=length.median())
    is_slow = (
        (length > _SHORTEST_SLOW_NS) & (length > SLOW_FACTOR * pl.col("usual")) & ~pl.col("detailed").fill_null(False)
    )
    samples = samples.hstack(fetches[samples["fetch"]]).join(usual, origin, "left", nulls_equal=True)
    samples = samples.with_columns(slow=is_slow)
    placed = loading.sort("time").join_asof(
        samples.sort("start"), left_on="time", right_on="start", by="fetch", check_sortedness=False
    )
    return stacks.join(placed.filter(pl.col("time") < pl.col("end")).select("row", "sample", "slow"), "row", "left")
