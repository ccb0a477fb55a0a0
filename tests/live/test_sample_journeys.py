"""Which thread had my sample? The large image's work items take far longer, whatever order the pool runs them in."""

import polars as pl
import pytest
from running import traced
from versions import with_pools

import looptrace
from looptrace.libraries.dali.work_items import ONE_ITEM_A_SAMPLE

pytestmark = [pytest.mark.needs("nvidia.dali"), with_pools]
LARGE = [2, 11, 12, 23]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return looptrace.load(traced("one_large_image.py", cwd=tmp_path_factory.mktemp("large")).folder)


@pytest.mark.parametrize("name", ["decoders.image", *ONE_ITEM_A_SAMPLE])
def test_the_costliest_item_of_each_batch_is_the_large_images(run, name):
    items = run.spans.filter(pl.col("batch") < 4, name=name).drop_nulls("index")
    assert items["index"].sort().to_list() == list(range(24))
    assert items.sort("cpu").group_by("batch").last()["index"].sort().to_list() == LARGE


def test_an_operator_that_is_not_known_to_keep_the_order_names_no_sample(run):
    items = run.spans.filter(kind="operator_task", name="crop_mirror_normalize")
    assert items.height and items["index"].count() == 0


def test_one_filter_gives_a_samples_whole_way(run):
    way = run.journeys.filter(index=11)
    assert (way["kind"][0], way["worker_id"][0], way["kind"][-1], set(way["batch"])) == ("sample", 0, "wait", {1})
    assert set(way["name"].drop_nulls()) == {"decoders.image", *ONE_ITEM_A_SAMPLE}
