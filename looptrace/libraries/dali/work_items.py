"""Which sample each of DALI's work items was for, where that can be known."""

import polars as pl

from looptrace.libraries.dali.operators import operator_name
from looptrace.read.batches import ADDRESS
from looptrace.read.tables import Loader

# These hand their pool one item for each sample, in the batch's order, whatever order it then runs them in.
# Others sort or split their work first. Add one only with a case in tests/live/test_sample_journeys.py.
ONE_ITEM_A_SAMPLE = (
    "brightness_contrast",
    "color_space_conversion",
    "color_twist",
    "flip",
    "gaussian_blur",
    "hsv",
    "resize",
    "rotate",
    "warp_affine",
)

_kind = pl.col("kind")


def with_sample_indices(spans: pl.DataFrame, samples: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    """Fills in `index_in_batch`, and `index` where a source was called for each sample."""
    is_item = _kind == "operator_task"
    if not spans.select((is_item | (_kind == "decode")).any()).item():
        return spans
    sizes = spans.filter(_kind == "wait", pl.col("outcome") == "done").select(*ADDRESS, size="count").unique(ADDRESS)
    is_in_order = pl.lit(True)
    for loader in loaders:
        reordered = _reordered(loader)
        is_reordered = pl.col("name").str.extract(r"^([\w.]+)").is_in(reordered).fill_null(bool(reordered))
        is_in_order &= (pl.col("loader") != loader.id) | ~is_reordered
    items = spans.filter(is_item, pl.col("name").str.extract(r"^(\w+)").is_in(ONE_ITEM_A_SAMPLE)).join(
        sizes, on=ADDRESS
    )
    is_one_each = (pl.len() == pl.col("size")) & (pl.col("task").drop_nulls().n_unique() == pl.col("size"))
    places = pl.concat(
        [
            items.filter(is_one_each.over(*ADDRESS, "name")).select(
                "span", *ADDRESS, index_in_batch="task", is_in_order=is_in_order
            ),
            spans.filter(_kind == "decode").select("span", *ADDRESS, index_in_batch="value", is_in_order=is_in_order),
        ],
        how="vertical_relaxed",
    ).cast({"index_in_batch": pl.Int64})
    read = spans.select(*ADDRESS)[samples["fetch"]].with_columns(samples["index"]).drop_nulls()
    firsts = read.group_by(ADDRESS).agg(first=pl.col("index").min(), count=pl.col("index").n_unique())
    firsts = firsts.join(sizes, on=ADDRESS).filter(pl.col("count") == pl.col("size"))
    places = places.join(firsts, on=ADDRESS, how="left").with_columns(
        index=pl.when("is_in_order").then(pl.col("first") + pl.col("index_in_batch"))
    )
    spans = spans.drop("index_in_batch", "index")
    return spans.join(places.select("span", "index_in_batch", "index"), on="span", how="left", maintain_order="left")


def _reordered(loader: Loader) -> list[str]:
    """The operators, as users name them, whose place in the batch may not be that of the source's sample.

    An older run has no graph, so there every operator is in doubt if any can reorder.
    """
    schemas = loader.facts.get("operators", {})
    can_reorder = any(schema == "PermuteBatch" or "conditional" in schema for schema in schemas.values())
    names = loader.facts.get("reordered_operators", schemas if can_reorder else ())
    return [operator_name(schemas[name]) for name in names if name in schemas]
