"""Gives DALI's spans their pipeline, the names that users write, and the loop's epoch and batch."""

import polars as pl

from looptrace.libraries.dali.operators import join_setups_to_runs, name_operators
from looptrace.read import left_out
from looptrace.read.dialect import Tables
from looptrace.read.tables import KIND, OPERATOR_KINDS, Loader

_PART_OF_A_RUN = ("operator", "operator_task", "decode")
_IN_FEED_ORDER = ("dispatch", "fetch", "serialize", "collect", "feed", "output", *_PART_OF_A_RUN)


def resolve(tables: Tables, pipelines: list[Loader]) -> pl.DataFrame:
    spans, lanes = _share_out_joint_waits(tables.spans.sort("start"), pipelines), tables.lanes
    on_its_threads = pl.col("kind").is_in([*OPERATOR_KINDS, "read", "python_function"])
    # A synchronous executor runs operators on the loop's own thread, just after it feeds them.
    last_fed = pl.when(pl.col("kind") == "feed").then("loader").forward_fill().over("lane")
    only_one = pl.lit(pipelines[0].id if len(pipelines) == 1 else None, pl.Int32)
    owner = pl.coalesce(last_fed, lanes["loader"].gather(spans["lane"]), only_one)
    spans = spans.with_columns(loader=pl.when(on_its_threads).then(owner).otherwise("loader"))
    is_theirs = pl.col("loader").is_in([pipeline.id for pipeline in pipelines]).fill_null(False)
    by_pipeline = spans.filter(is_theirs).partition_by("loader")
    by_id = {pipeline.id: pipeline for pipeline in pipelines}
    parts = [_of_pipeline(part, by_id[part["loader"][0]], tables.left_out) for part in by_pipeline]
    return pl.concat([name_operators(spans.filter(~is_theirs), {}), *parts])


def _share_out_joint_waits(spans: pl.DataFrame, pipelines: list[Loader]) -> pl.DataFrame:
    """An iterator over several pipelines waits for each in turn, and then feeds each. Every one recorded the whole
    call as its wait, and keeps only its own parts."""
    kind, ids = pl.col("kind"), [pipeline.id for pipeline in pipelines]
    theirs = spans.filter(pl.col("loader").is_in(ids))
    starts_a_call = (pl.col("start") >= pl.col("end").cum_max().shift().over("lane")).fill_null(True)
    waits = theirs.filter(kind == "wait").with_columns(call=pl.when(starts_a_call).then("span"))
    waits = waits.with_columns(pl.col("call").forward_fill().over("lane")).filter(pl.len().over("call") > 1)
    if waits.is_empty():
        return spans
    inner = theirs.filter(kind.is_in(["output", "feed"])).join_asof(
        waits.select("lane", "loader", "start", wait="span", wait_end="end", wait_epoch="epoch"),
        on="start",
        by=["lane", "loader"],
        check_sortedness=False,
    )
    inner = inner.filter(pl.col("end") <= pl.col("wait_end"))
    outputs = (
        inner.filter(kind == "output").group_by(span="wait").agg(ready=pl.col("end").max(), own=pl.col("cpu").sum())
    )
    ready = pl.coalesce("ready", "start").cum_max().over("call")
    waits = waits.join(outputs, on="span", how="left", maintain_order="left").with_columns(
        start=pl.coalesce(ready.shift().over("call"), "start"), end=ready, cpu=pl.col("own").fill_null(0), queued=0
    )
    feeds = inner.filter(kind == "feed").with_columns(
        kind=pl.lit("prepare", KIND),
        epoch="wait_epoch",
        span=pl.int_range(pl.len(), dtype=pl.UInt32) + spans["span"].max() + 1,
    )
    others = spans.filter(~pl.col("span").is_in(waits["span"].implode()))
    parts = [others, *(part.select(spans.columns).cast(spans.schema) for part in (waits, feeds))]
    return pl.concat(parts).sort("start", maintain_order=True)


def _of_pipeline(spans: pl.DataFrame, pipeline: Loader, unread: pl.DataFrame) -> pl.DataFrame:
    if "joined_at" not in pipeline.facts:  # `attach` notes that, and gives each span the loop's own address.
        spans = _adopt_decodes(join_setups_to_runs(spans), pipeline)
        spans = _number_operator_runs(_address_worker_tasks(spans), pipeline, unread)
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


def _number_operator_runs(spans: pl.DataFrame, pipeline: Loader, unread: pl.DataFrame) -> pl.DataFrame:
    """An operator's nth run is on the nth batch fed, if it is told apart from others of its type and never skipped."""
    if pipeline.facts.get("already_built"):
        return spans
    feeds = spans.filter(pl.col("kind") == "feed", pl.col("outcome") == "done")
    unread_feeds, unread_runs = unread.filter(kind="feed", loader=pipeline.id), unread.filter(kind="operator")
    fed = feeds.height + unread_feeds["events"].sum()
    run = pl.int_range(pl.len()) + left_out.before(feeds, unread_feeds, "loader")
    feeds, runs = feeds.select(new_epoch="epoch", new_batch="batch", run=run), spans.filter(kind="operator")
    count = pl.len().over("instance") + left_out.in_all(runs, unread_runs, "instance")
    run = pl.int_range(pl.len()).over("instance") + left_out.before(runs, unread_runs, "instance")
    runs = runs.select("instance", "start", "lane", run=run, count=count, is_alone=count <= fed)
    addresses = runs.filter("is_alone").join(feeds, on="run", maintain_order="left")
    if any("conditional" in schema for schema in pipeline.facts.get("operators", {}).values()):
        addresses = _between_unskipped_runs(addresses)
    addresses = addresses.select("instance", "start", "new_epoch", "new_batch")
    # Work items belong to the run of their operator that began last before them.
    spans = spans.join_asof(addresses, on="start", by="instance", check_sortedness=False)
    return _readdress(spans, pl.col("kind").is_in(_PART_OF_A_RUN))


def _between_unskipped_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """A branch that no sample takes is skipped. Its operators get the batch of the runs around, if those agree."""
    runs = runs.with_columns(sure=pl.when(pl.col("count") == pl.col("count").max().over("lane")).then("run"))
    before, after = pl.col("sure").forward_fill().over("lane"), pl.col("sure").backward_fill().over("lane")
    addresses = runs.select("run", "new_epoch", "new_batch").unique("run")
    runs = runs.with_columns(run=pl.when(before == after).then(before))
    return runs.drop("new_epoch", "new_batch").join(addresses, on="run", how="left", maintain_order="left")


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
