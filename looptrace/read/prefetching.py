"""Where a thread of the program prefetches batches, the loop is the thread that it passes them to."""

import polars as pl

from looptrace.read.processes import Roster
from looptrace.read.tables import KIND, OUTCOME

_ADDRESS = ("loader", "epoch", "batch")
_MOST_IN_A_PUT = 8
_kind, _length = pl.col("kind"), pl.col("end") - pl.col("start")


def place_observed_waits(spans: pl.DataFrame, roster: Roster) -> pl.DataFrame:
    """Gives each loop one record of each batch that it took from a prefetching thread.

    Exact takes, from a queue, are used where they cover most batches. Otherwise the takes and steps that were observed
    from another thread are moved onto the loop's own. Those have its id as their value.
    """
    if not (loops := _loops(roster)):
        return spans
    spans = spans.with_columns(loop=pl.col("loader").replace_strict(loops, default=None, return_dtype=pl.Int64))
    loop, is_take = pl.col("loop"), _kind == "take"
    is_observed = _kind.is_in(["take", "step"]) & (pl.col("value") > 0).fill_null(False)
    is_elsewhere = (
        pl.when(is_observed | (_kind == "put")).then(loop.is_null()).otherwise(is_take & pl.col("tid").ne_missing(loop))
    )
    spans = spans.filter(~is_elsewhere)
    has_exact_takes = (2 * (is_take & ~is_observed).sum() >= (is_take & is_observed).sum()).over("loader")
    observed_waits = spans.filter(has_exact_takes, is_observed, is_take, _length > 0)
    # The loop may have begun to wait for its first batch before any queue was being followed.
    is_before_them = pl.col("batch") < pl.col("batch").filter(is_take & ~is_observed).min().over("loader", "epoch")
    spans = spans.filter(
        pl.when(is_observed).then(~has_exact_takes | is_before_them).otherwise(has_exact_takes | ~is_take)
    )
    spans = spans.with_columns(
        tid=pl.when(is_observed).then(loop).otherwise("tid"), value=pl.when(is_observed).then(0).otherwise("value")
    )
    return _begin_earlier(spans.drop("loop"), observed_waits) if observed_waits.height else spans.drop("loop")


def _begin_earlier(spans: pl.DataFrame, observed_waits: pl.DataFrame) -> pl.DataFrame:
    """A loop may wait in one place and take the batch in another. The step before then ends that much sooner."""
    spans = spans.join(observed_waits.select(*_ADDRESS, seen="start").unique(_ADDRESS), on=_ADDRESS, how="left")
    thread, is_take = ("loader", "tid"), _kind == "take"
    previous_take = pl.when(is_take).then("end").shift().forward_fill().over(thread)
    earlier = pl.min_horizontal("start", pl.max_horizontal(pl.coalesce("seen", "start"), previous_take))
    spans = spans.sort("start", "span").with_columns(begins=pl.when(is_take).then(earlier))
    next_take = pl.col("begins").backward_fill().over(thread)
    spans = spans.with_columns(
        start=pl.coalesce("begins", "start"),
        end=pl.when(_kind == "step", next_take < pl.col("end"))
        .then(pl.max_horizontal("start", next_take))
        .otherwise("end"),
    )
    spans = spans.with_columns(cpu=pl.col("cpu").clip(0, _length))
    return (
        spans.with_columns(queued=pl.col("queued").clip(0, _length - pl.col("cpu"))).drop("seen", "begins").sort("span")
    )


def _loops(roster: Roster) -> dict[int, int | None]:
    """For each loader that was used off the main thread, the other thread that trained on its batches, if one did."""
    notes = (note for process in roster.processes for note in process.notes if note["topic"] == "relay")
    return {roster.loader_ids[note["loader"]]: note["tid"] for note in notes if note["loader"] in roster.loader_ids}


def follow_relays(spans: pl.DataFrame, roster: Roster) -> pl.DataFrame:
    """The thread's calls to the loader become `prefetch` spans, its steps `relay`, and the loop's takes its waits."""
    if spans.filter(_kind.is_in(["put", "take"])).is_empty():
        return spans
    is_calling = (_kind == "wait").any().over("loader", "lane")
    spans, loops = spans.with_columns(is_calling=is_calling), _loops(roster)
    relayed = [loader for loader, tid in loops.items() if tid] if loops else _relayed_in_an_older_run(spans)
    is_relayed = pl.col("loader").is_in(relayed) & (_kind == "take").any().over("loader")
    is_the_loop = pl.col("tid").eq_missing(pl.col("loader").replace_strict(loops, default=None, return_dtype=pl.Int64))
    on_the_thread, is_take = is_relayed & pl.col("is_calling") & ~is_the_loop, _kind == "take"
    is_unrelated = _kind.is_in(["put", "take"]) | ((_kind == "step") & ~pl.col("is_calling"))
    waits = spans.filter(on_the_thread, _kind == "wait", pl.col("outcome") == "done")
    kind = (
        pl.when(is_take)
        .then(pl.lit("wait", KIND))
        .when(on_the_thread & _kind.is_in(["wait", "prepare", "reset"]))
        .then(pl.lit("prefetch", KIND))
        .when(on_the_thread & (_kind == "step"))
        .then(pl.lit("relay", KIND))
        .otherwise(_kind)
    )
    return (
        spans.filter(is_relayed | ~is_unrelated)
        .join(waits.select(*_ADDRESS, size="count").unique(_ADDRESS), on=_ADDRESS, how="left")
        .with_columns(
            count=pl.when(is_take).then("size").otherwise("count"),
            outcome=pl.when(is_take & pl.col("batch").is_null())
            .then(pl.lit("exhausted", OUTCOME))
            .otherwise("outcome"),
            kind=kind,
        )
        .drop("size", "is_calling")
    )


def end_where_fed(spans: pl.DataFrame, roster: Roster) -> pl.DataFrame:
    """Where one loader feeds another, the loop's call to the first goes on to wait for the second."""
    for note in (note for process in roster.processes for note in process.notes if note["topic"] == "feeds"):
        first, second = (roster.loader_ids.get(note[name], -1) for name in ("loader", "into"))
        later = spans.filter(_kind == "wait", pl.col("loader") == second).sort("start").select("lane", handed="start")
        spans = spans.sort("start").join_asof(
            later, left_on="start", right_on="handed", by="lane", strategy="forward", check_sortedness=False
        )
        is_theirs = (_kind == "wait") & (pl.col("loader") == first)
        spans = spans.with_columns(end=pl.min_horizontal("end", pl.when(is_theirs).then("handed"))).drop("handed")
        spans = spans.with_columns(cpu=pl.col("cpu").clip(0, _length))
    return spans


def _relayed_in_an_older_run(spans: pl.DataFrame) -> list[int]:
    """Those have no `relay` notes. A thread that trains may use a queue too, but then does more than its taker."""

    def seconds(kind: str, is_calling: bool) -> pl.Expr:
        return _length.filter(_kind == kind, pl.col("is_calling") == is_calling).sum()

    def count(kind: str) -> pl.Expr:
        return (_kind == kind).sum()

    own_work = seconds("step", True) - seconds("put", True)
    passes_them_on = (2 * count("take") > count("wait")) & (_MOST_IN_A_PUT * count("put") >= count("take"))
    trains = own_work > pl.max_horizontal(seconds("step", False), 0.1 * seconds("wait", True))
    return spans.group_by("loader").agg(relayed=passes_them_on & ~trains).filter("relayed")["loader"].to_list()
