"""Gives DALI's spans their pipeline, the names that users write, and the loop's epoch and batch."""

import polars as pl

from looptrace.model.operators import OPERATOR_KINDS, join_setups_to_runs, name_operators
from looptrace.model.tables import Loader

__all__ = ["OPERATOR_KINDS", "resolve"]

_PART_OF_A_RUN = ("operator", "operator_task", "decode")
_IN_FEED_ORDER = ("dispatch", "fetch", "serialize", "collect", "feed", "output", *_PART_OF_A_RUN)


def resolve(spans: pl.DataFrame, lanes: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    pipelines = [loader for loader in loaders if loader.kind == "dali"]
    if not pipelines:
        return spans
    spans = spans.sort("start")
    on_its_threads = pl.col("kind").is_in([*OPERATOR_KINDS, "read", "python_function"])
    # A synchronous executor runs operators on the loop's own thread, just after it feeds them.
    last_fed = pl.when(pl.col("kind") == "feed").then("loader").forward_fill().over("lane")
    only_one = pl.lit(pipelines[0].id if len(pipelines) == 1 else None, pl.Int32)
    owner = pl.coalesce(last_fed, lanes["loader"].gather(spans["lane"]), only_one)
    spans = spans.with_columns(loader=pl.when(on_its_threads).then(owner).otherwise("loader"))
    is_theirs = pl.col("loader").is_in([pipeline.id for pipeline in pipelines]).fill_null(False)
    by_pipeline = spans.filter(is_theirs).partition_by("loader")
    parts = [_of_pipeline(part, loaders[part["loader"][0]]) for part in by_pipeline]
    return pl.concat([name_operators(spans.filter(~is_theirs), {}), *parts])


def _of_pipeline(spans: pl.DataFrame, pipeline: Loader) -> pl.DataFrame:
    spans = _adopt_decodes(join_setups_to_runs(spans), pipeline)
    spans = _number_operator_runs(_address_worker_tasks(spans), pipeline)
    spans = name_operators(_readdress_for_the_loop(spans), pipeline.facts)
    sources = {number: source["name"] for number, source in enumerate(pipeline.sources)}
    source_name = pl.col("source").replace_strict(sources, default=None, return_dtype=pl.String)
    return spans.with_columns(name=pl.when(pl.col("kind") == "fetch").then(source_name).otherwise("name"))


def _adopt_decodes(spans: pl.DataFrame, pipeline: Loader) -> pl.DataFrame:
    """Outside a wrapped pool an image knows no operator. It is given the decoder that ran then, if only one did."""
    is_stray = (pl.col("kind") == "decode") & pl.col("name").is_null()
    if not spans.select(is_stray.any()).item():
        return spans
    schema = pl.col("name").replace(pipeline.facts.get("operators", {}))
    runs = spans.filter(pl.col("kind") == "operator", schema.str.contains("(?i)decoder")).select(
        "start",
        decoder="instance",
        decoder_name="name",
        alone_from=pl.col("end").cum_max().shift(fill_value=0),
        alone_until="end",
    )
    is_adopted = is_stray & pl.col("start").is_between("alone_from", "alone_until")
    adopted = spans.join_asof(runs, on="start").with_columns(
        instance=pl.when(is_adopted).then("decoder").otherwise("instance"),
        name=pl.when(is_adopted).then("decoder_name").otherwise("name"),
    )
    return adopted.select(spans.columns)


def _address_worker_tasks(spans: pl.DataFrame) -> pl.DataFrame:
    """Workers know a batch by its source's running number. Collecting it says which feed it went into."""
    kind = pl.col("kind")
    spans = spans.with_columns(
        task=pl.when(kind.is_in(["dispatch", "collect"])).then("value").otherwise("task").cast(pl.Int32)
    )
    addresses = (
        spans.filter(kind.is_in(["dispatch", "collect"]), pl.col("batch").is_not_null())
        .group_by("source", "task")
        .agg(new_epoch=pl.col("epoch").last(), new_batch=pl.col("batch").last())
    )
    is_task = kind.is_in(["dispatch", "collect"]) | (
        kind.is_in(["fetch", "serialize"]) & pl.col("worker_id").is_not_null()
    )
    return _readdress(spans.join(addresses, on=["source", "task"], how="left", maintain_order="left"), is_task)


def _number_operator_runs(spans: pl.DataFrame, pipeline: Loader) -> pl.DataFrame:
    """An operator's nth run is on the nth batch fed, provided that it is told apart from others of its type."""
    if pipeline.facts.get("already_built"):
        return spans
    feeds = spans.filter(pl.col("kind") == "feed", pl.col("outcome") == "done")
    feeds = feeds.select(new_epoch="epoch", new_batch="batch").with_row_index("run")
    runs = spans.filter(pl.col("kind") == "operator").select(
        "instance",
        "start",
        run=pl.int_range(pl.len(), dtype=pl.UInt32).over("instance"),
        is_alone=pl.len().over("instance") <= feeds.height,
    )
    addresses = runs.filter("is_alone").join(feeds, on="run", maintain_order="left")
    addresses = addresses.select("instance", "start", "new_epoch", "new_batch")
    # Work items belong to the run of their operator that began last before them.
    spans = spans.join_asof(addresses, on="start", by="instance", check_sortedness=False)
    return _readdress(spans, pl.col("kind").is_in(_PART_OF_A_RUN))


def _readdress_for_the_loop(spans: pl.DataFrame) -> pl.DataFrame:
    """Batches that were never delivered continue the count from the last one that was."""
    delivered = spans.filter(pl.col("kind") == "wait", pl.col("outcome") == "done", pl.col("value").is_not_null())
    delivered = delivered.select(fed="value", loop_epoch="epoch", loop_batch="batch").unique("fed").sort("fed")
    fed_epoch, fed_batch = pl.col("fed") // 2**32, pl.col("fed") % 2**32
    batch_shift = pl.when(pl.col("epoch") == fed_epoch).then(pl.col("loop_batch") - fed_batch).otherwise(0)
    addresses = (
        spans.filter(pl.col("kind").is_in(_IN_FEED_ORDER))
        .select("epoch", "batch", at=pl.col("epoch").cast(pl.Int64) * 2**32 + pl.col("batch"))
        .drop_nulls()
        .unique()
        .sort("at")
        .join_asof(delivered, left_on="at", right_on="fed")
        .select(
            "epoch",
            "batch",
            new_epoch=pl.col("epoch") + (pl.col("loop_epoch") - fed_epoch).fill_null(0),
            new_batch=pl.col("batch") + batch_shift.fill_null(0),
        )
    )
    spans = spans.join(addresses, on=["epoch", "batch"], how="left", maintain_order="left")
    return _readdress(spans, pl.col("kind").is_in(_IN_FEED_ORDER))


def _readdress(spans: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    moved = (
        pl.when(where).then("new_" + name).otherwise(name).cast(pl.Int32).alias(name) for name in ("epoch", "batch")
    )
    return spans.with_columns(moved).drop("new_epoch", "new_batch")
