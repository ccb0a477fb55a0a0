"""Where a thread of the program prefetches batches into a queue, the loop is whoever takes them out."""

import polars as pl

from looptrace.model.processes import Roster
from looptrace.model.tables import KIND, OUTCOME

_ADDRESS = ("loader", "epoch", "batch")
_MOST_IN_A_PUT = 8
_kind, _length = pl.col("kind"), pl.col("end") - pl.col("start")


def follow_relays(spans: pl.DataFrame) -> pl.DataFrame:
    """The thread's calls to the loader become `prefetch` spans, its steps `relay`, and the loop's takes its waits."""
    if spans.filter(_kind.is_in(["put", "take"])).is_empty():
        return spans
    is_calling = (_kind == "wait").any().over("loader", "lane")
    spans = spans.with_columns(is_calling=is_calling)
    is_relayed = pl.col("loader").is_in(_relayed(spans))
    on_the_thread, is_take = is_relayed & pl.col("is_calling"), _kind == "take"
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


def _relayed(spans: pl.DataFrame) -> list[int]:
    """A thread that trains may use a queue too, for its metrics. It then does more between batches than its taker."""

    def seconds(kind: str, is_calling: bool) -> pl.Expr:
        return _length.filter(_kind == kind, pl.col("is_calling") == is_calling).sum()

    def count(kind: str) -> pl.Expr:
        return (_kind == kind).sum()

    own_work = seconds("step", True) - seconds("put", True)
    passes_them_on = (2 * count("take") > count("wait")) & (_MOST_IN_A_PUT * count("put") >= count("take"))
    trains = own_work > pl.max_horizontal(seconds("step", False), 0.1 * seconds("wait", True))
    return spans.group_by("loader").agg(relayed=passes_them_on & ~trains).filter("relayed")["loader"].to_list()
