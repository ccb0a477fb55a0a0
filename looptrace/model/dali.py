"""Gives DALI's spans their pipeline, the names that users write, and the loop's epoch and batch."""

import re

import polars as pl

from looptrace.model.tables import Loader

OPERATOR_KINDS = ("operator", "operator_setup", "operator_task", "decode", "reader_wait")
_PART_OF_A_RUN = ("operator", "operator_task", "decode")
_IN_FEED_ORDER = ("dispatch", "fetch", "serialize", "collect", "feed", "output", *_PART_OF_A_RUN)
_SPECIAL_NAMES = {"DLTensorPythonFunctionImpl": "python_function", "ArithmeticGenericOp": "arithmetic"}


def resolve(spans: pl.DataFrame, lanes: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    pipelines = [loader for loader in loaders if loader.kind == "dali"]
    on_its_threads = pl.col("kind").is_in([*OPERATOR_KINDS, "read", "python_function"])
    lane_loader = lanes["loader"].gather(spans["lane"])
    spans = spans.with_columns(loader=pl.when(on_its_threads).then(lane_loader).otherwise("loader"))
    if not pipelines:
        return spans
    if len(pipelines) == 1:  # a synchronous executor runs operators on the loop's own thread
        spans = spans.with_columns(loader=pl.when(on_its_threads).then(pipelines[0].id).otherwise("loader"))
    is_theirs = pl.col("loader").is_in([pipeline.id for pipeline in pipelines]).fill_null(False)
    parts = [_of_pipeline(spans.filter(pl.col("loader") == pipeline.id), pipeline) for pipeline in pipelines]
    return pl.concat([_name_operators(spans.filter(~is_theirs), {}), *parts])


def _of_pipeline(spans: pl.DataFrame, pipeline: Loader) -> pl.DataFrame:
    spans = _number_operator_runs(_address_worker_tasks(spans.sort("start")), pipeline)
    spans = _name_operators(_readdress_for_the_loop(spans), pipeline.facts["operators"])
    sources = {number: source["name"] for number, source in enumerate(pipeline.sources)}
    source_name = pl.col("source").replace_strict(sources, default=None, return_dtype=pl.String)
    return spans.with_columns(name=pl.when(pl.col("kind") == "fetch").then(source_name).otherwise("name"))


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
    """An operator's nth run is on the nth batch fed, provided that no other operator has its name."""
    if pipeline.facts.get("already_built"):
        return spans
    feeds = spans.filter(pl.col("kind") == "feed", pl.col("outcome") == "done")
    feeds = feeds.select(new_epoch="epoch", new_batch="batch").with_row_index("run")
    runs = spans.filter(pl.col("kind") == "operator").select(
        "name",
        "stage",
        "start",
        run=pl.int_range(pl.len(), dtype=pl.UInt32).over("name", "stage"),
        is_alone=pl.len().over("name", "stage") <= feeds.height,
    )
    addresses = runs.filter("is_alone").join(feeds, on="run", maintain_order="left")
    addresses = addresses.select("name", "stage", "start", "new_epoch", "new_batch")
    # Work items belong to the run of their operator that began last before them.
    spans = spans.join_asof(addresses, on="start", by=["name", "stage"], check_sortedness=False)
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


def _name_operators(spans: pl.DataFrame, schemas: dict[str, str]) -> pl.DataFrame:
    is_operator = pl.col("kind").is_in(OPERATOR_KINDS)
    raw = spans.filter(is_operator)["name"].drop_nulls().unique()
    names = {name: operator_name(schemas.get(name, name)) for name in raw}
    return spans.with_columns(name=pl.when(is_operator).then(pl.col("name").replace(names)).otherwise("name"))


def operator_name(schema: str) -> str:
    """As in `fn`: decoders__ImageRandomCrop is decoders.image_random_crop."""
    schema = schema.lstrip("_")
    if schema.startswith(("MakeContiguous", "Copy_")):  # DALI's own additions, named after their inputs
        schema = schema.partition("_")[0]
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", schema.replace("__", "."))
    return _SPECIAL_NAMES.get(schema, words.lower())
